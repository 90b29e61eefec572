"""Rows and queries in the device's memory, as kernels take them.

Triton compiles again for a pointer with another alignment, so every tensor here starts on 16 bytes.
"""

from typing import NamedTuple

import numpy as np
import torch

from stnn.core.device_arrays import as_tensor
from stnn.core.results import Matrix
from stnn.core.threads import split_range

_UPLOAD_BYTES = 32 << 20


class DenseRows(NamedTuple):
    data: torch.Tensor

    @property
    def size(self) -> int:
        return len(self.data)

    def copy(self, numbers: torch.Tensor) -> "DenseRows":
        # PyTorch cannot index every unsigned type.
        bits = self.data.view(getattr(torch, f"int{8 * self.data.element_size()}"))
        return DenseRows(bits.index_select(0, numbers).view(self.data.dtype))

    def take(self, numbers: torch.Tensor) -> "DenseRows":
        """Some of the rows, as float64."""
        return self.copy(numbers).to_float64()

    def to_float64(self) -> "DenseRows":
        return DenseRows(self.data.double())


class SparseRows(NamedTuple):
    data: torch.Tensor  # float64
    columns: torch.Tensor
    starts: torch.Tensor
    lengths: torch.Tensor

    @property
    def size(self) -> int:
        return len(self.starts)

    def take(self, numbers: torch.Tensor) -> "SparseRows":
        return SparseRows(self.data, self.columns, self.starts[numbers], self.lengths[numbers])

    def to_float64(self) -> "SparseRows":
        return self


type Rows = DenseRows | SparseRows


def is_sparse(rows: Matrix) -> bool:
    return hasattr(rows, "indptr")


def upload(array: Matrix, device: torch.device) -> torch.Tensor:
    """A dense array on the device. One that the host would have to copy first, as a memory map, goes in pieces."""
    if isinstance(array, np.ndarray) and array.strides == (0,) and array.size:
        return torch.full(array.shape, array.item(0), dtype=getattr(torch, array.dtype.name), device=device)
    if not isinstance(array, np.ndarray) or array.nbytes <= _UPLOAD_BYTES:
        tensor = as_tensor(array).to(device).contiguous()
        return tensor.clone() if tensor.data_ptr() % 16 else tensor
    tensor = torch.empty(array.shape, dtype=as_tensor(array[:1]).dtype, device=device)
    for piece in split_range(len(array), _UPLOAD_BYTES * len(array) // array.nbytes):
        tensor[piece] = as_tensor(array[piece])
    return tensor


def upload_dense_rows(rows: Matrix, device: torch.device) -> DenseRows:
    values = upload(rows.toarray() if is_sparse(rows) else rows, device)
    if values.is_floating_point() and values.element_size() == 1:
        values = values.half()
    return DenseRows(values.view(torch.uint8) if values.dtype == torch.bool else values)


def upload_sparse_rows(rows: Matrix, device: torch.device) -> SparseRows:
    if is_sparse(rows):
        values, columns, ends = (upload(each, device) for each in (rows.data, rows.indices, rows.indptr))
        lengths = ends.diff()
    else:
        dense = upload(rows, device).double()
        indices = dense.nonzero(as_tuple=True)
        values, columns, lengths = dense[indices], indices[1], torch.bincount(indices[0], minlength=len(dense))
    columns = columns.to(torch.int32 if rows.shape[1] < 2**31 else torch.int64).clone()
    return SparseRows(values.double(), columns, lengths.cumsum(0) - lengths, lengths.int())
