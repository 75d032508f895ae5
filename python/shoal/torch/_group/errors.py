"""Failures of a group. Each is Shoal's exception, and also the one that torch's users catch."""

from torch.distributed import DistBackendError

import shoal


class GroupError(shoal.Error, DistBackendError):
    """The group is out of use."""


class RankLostError(shoal.PeerDiedError, GroupError):
    """A rank has died, or has destroyed the group."""


class GroupTimeoutError(shoal.TimeoutError, GroupError):
    """A rank has not come in time."""


class RankMismatchError(shoal.MismatchError, DistBackendError):
    """The ranks' calls differ. Nothing was exchanged, and the group stays usable."""
