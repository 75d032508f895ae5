"""Shoal for PyTorch: parts that take the place of torch's own. See docs/pytorch.md."""

__all__: list[str] = []
