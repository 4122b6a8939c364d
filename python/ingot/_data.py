"""The seeded generator."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ingot._ingot import Error, ValueInfo, generate
from ingot._keywords import Ranges

Metadata: TypeAlias = Mapping[str, Any] | Iterable[ValueInfo]
Declared: TypeAlias = dict[str, tuple[Any, Sequence[int | str | None] | None]]


class DataLoader:
    """Generates feeds with the same values as Polygraphy's `DataLoader`, and as the command line.

    `input_metadata` maps each input's name to its `(dtype, shape)`, or is a session's `get_inputs()`;
    open axes are 1. Without it, a verb or Polygraphy's `Comparator` supplies the model's. `val_range` is
    `(low, high)`, or a dict of such by input, in which "" is the default. Feed `i` is drawn with `seed + i`.
    """

    def __init__(
        self,
        seed: int | None = None,
        iterations: int | None = None,
        input_metadata: Metadata | None = None,
        val_range: Ranges | None = None,
    ) -> None:
        self.seed = 1 if seed is None else seed
        self.iterations = 1 if iterations is None else iterations
        self.val_range = val_range
        self._given = _declared(input_metadata)
        # Polygraphy assigns the model's inputs to this, and what was given holds over them.
        self.input_metadata: Metadata | None = self._given or None

    def __len__(self) -> int:
        return self.iterations

    def __iter__(self) -> Iterator[dict[str, NDArray[Any]]]:
        return (self[index] for index in range(self.iterations))

    def __getitem__(self, index: int) -> dict[str, NDArray[Any]]:
        if not -self.iterations <= operator.index(index) < self.iterations:
            raise IndexError(f"there is no feed {index} among {self.iterations}")
        if self.input_metadata is None:
            raise Error("the DataLoader has no inputs; give it input_metadata, or pass it to a verb as data")
        declared = _declared(self.input_metadata)
        for name, (dtype, shape) in self._given.items():
            model_dtype, model_shape = declared.get(name, (None, None))
            declared[name] = (
                model_dtype if dtype is None else dtype,
                model_shape if shape is None else shape,
            )
        inputs = [_settled(name, dtype, shape) for name, (dtype, shape) in declared.items()]
        return generate(inputs, seed=self.seed + index % self.iterations, val_range=self.val_range)

    def _keywords(self) -> dict[str, Any] | None:
        """What a verb generates the same data by, where the inputs are to be the model's."""
        keywords = {"seed": self.seed, "iterations": self.iterations, "val_range": self.val_range}
        return keywords if self.input_metadata is None else None


def _declared(metadata: Any) -> Declared:
    """Polygraphy's `TensorMetadata` has `items`, but is no `Mapping`."""
    if hasattr(metadata, "items"):
        return {name: (dtype, shape) for name, (dtype, shape) in metadata.items()}
    return {value.name: (value.dtype, value.shape) for value in metadata or ()}


def _settled(name: str, dtype: Any, shape: Sequence[Any] | None) -> tuple[str, str, list[int]]:
    if dtype is None or shape is None:
        raise Error(f"input {name!r} needs a type and a shape in input_metadata")
    # Polygraphy's types have numpy's names.
    type_name = dtype.name if hasattr(dtype, "numpy") else np.dtype(dtype).name
    sizes = [1 if size is None or isinstance(size, str) or size < 0 else size for size in shape]
    return name, type_name, sizes
