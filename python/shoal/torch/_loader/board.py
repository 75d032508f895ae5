"""A few shared words in which a worker notes what it is doing, for the trainer to read if it dies."""

import enum

import shoal

SIZE = 512
WHOLE_BATCH = -1  # as the sample: it is collating, or the dataset loads whole batches

_WORDS = 4
_PHASE, SAMPLE, _ITEM, _ITEM_LENGTH = range(_WORDS)


class Phase(enum.IntEnum):
    STARTING = 0
    IDLE = 1
    LOADING = 2


class Board:
    """`words[SAMPLE]` is a place in the batch, or for an iterable dataset in the worker's stream."""

    def __init__(self, memory: shoal.Tensor | bytearray | None = None) -> None:
        view = memoryview(bytearray(SIZE) if memory is None else memory)
        self.words = view[: 8 * _WORDS].cast("q")
        self._text = view[8 * _WORDS :]

    @property
    def phase(self) -> Phase:
        return Phase(self.words[_PHASE])

    @phase.setter
    def phase(self, phase: Phase) -> None:
        self.words[_PHASE] = phase

    def note_item(self, work: shoal.Work) -> None:
        text = work.data[-len(self._text) :]
        self.words[_ITEM] = 0
        self._text[: len(text)] = text
        self.words[_ITEM_LENGTH] = len(text)
        self.words[_ITEM] = work.index + 1

    def item(self) -> tuple[int, bytes] | None:
        """The number and the end of the text of the work item that was taken last."""
        if not self.words[_ITEM]:
            return None
        return self.words[_ITEM] - 1, self._text[: self.words[_ITEM_LENGTH]].tobytes()
