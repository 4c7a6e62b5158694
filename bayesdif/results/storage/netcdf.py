"""Groups of labelled arrays as a netCDF file that ends in a checksum of all its bytes.

Other programs read past the checksum. It is tested before the HDF5 library sees the file, since
that library can hang or crash on a damaged one.
"""

import hashlib
import io
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import h5netcdf
import h5py
import numpy as np

from bayesdif.data.writing import replacing
from bayesdif.errors import DataError
from bayesdif.results.labelled import Group, Variable

_MARK = b"\nbayesdif sha256 "
_ENDING = len(_MARK) + 64


class Contents(NamedTuple):
    groups: dict[str, Group]
    attributes: dict[str, Any]


def write(path: Path, contents: Contents, compressed: Collection[tuple[str, str]]) -> None:
    """Write the file whole, or leave what was there. `compressed` has groups and variables."""
    # In memory first: after a failed write, the HDF5 library takes the process down with it.
    with h5netcdf.File(buffer := io.BytesIO(), "w") as file:
        file.attrs.update(contents.attributes)
        for group_name, group in contents.groups.items():
            node = file.create_group(group_name)
            node.attrs.update(group.attributes)
            node.dimensions = {
                axis: size
                for axes, values in group.variables.values()
                for axis, size in zip(axes, values.shape, strict=True)
            }
            for name, variable in group.variables.items():
                _write_variable(node, name, variable, (group_name, name) in compressed)
    with replacing(path) as temporary, temporary.open("wb") as written:
        written.write(body := buffer.getbuffer())
        written.write(_checksum(body))


def _write_variable(node: h5netcdf.Group, name: str, variable: Variable, compress: bool) -> None:
    axes, values = variable
    if values.dtype.kind in "OU":
        texts = values.astype(str).astype(object)
        node.create_variable(name, axes, h5py.string_dtype(), texts)
    elif values.dtype == bool:
        # netCDF has no booleans. This is how xarray marks them.
        node.create_variable(name, axes, data=values.astype(np.int8)).attrs["dtype"] = "bool"
    else:
        options = {"compression": "gzip", "compression_opts": 1} if compress else {}
        node.create_variable(name, axes, data=values, **options)


def read(path: Path) -> tuple[Contents, bool]:
    """The contents, and whether the file has a checksum. Raises `DataError` if that is wrong."""
    try:
        whole = path.read_bytes()
        has_checksum = whole[-_ENDING:].startswith(_MARK)
        if has_checksum and _checksum(memoryview(whole)[:-_ENDING]) != whole[-_ENDING:]:
            raise damaged(path)
        with h5netcdf.File(io.BytesIO(whole), decode_vlen_strings=True) as file:
            groups = {
                name: Group(
                    {k: _read_variable(v) for k, v in node.variables.items()}, dict(node.attrs)
                )
                for name, node in file.groups.items()
            }
            return Contents(groups, dict(file.attrs)), has_checksum
    except DataError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise DataError(f"Cannot read {path} as a saved fit: {error}") from None


def damaged(path: Path) -> DataError:
    return DataError(
        f"{path} is damaged, or was changed after it was saved: its checksum does not hold. Use "
        "another copy, or fit again."
    )


def _read_variable(variable: h5netcdf.Variable) -> Variable:
    values = np.asarray(variable[...])
    is_boolean = variable.attrs.get("dtype") == "bool"
    return Variable(variable.dimensions, values.astype(bool) if is_boolean else values)


def _checksum(body: memoryview) -> bytes:
    return _MARK + hashlib.sha256(body).hexdigest().encode()
