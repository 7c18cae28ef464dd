"""Open an HDF5 file that nobody has vouched for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from opverify.pipeline.core import limits
from opverify.pipeline.core.errors import InvalidInput


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a file that is known to take nothing from other files and to fit the limit once decompressed."""
    try:
        file = h5py.File(path, "r")
    except OSError:
        raise InvalidInput(f'"{path}" is truncated or damaged. Copy or save the model again.') from None
    with file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        size = 0
        for name, link in links.items():
            item = file[name] if isinstance(link, h5py.HardLink) else None
            is_dataset = isinstance(item, h5py.Dataset)
            if item is None or (is_dataset and (item.external or item.is_virtual)):
                raise InvalidInput(
                    f'"{path}" takes {name!r} through a link or from an external file, which is refused. '
                    "Save the model again with model.save."
                )
            size += item.nbytes if is_dataset else 0
        if size > limits.UNPACKED_BYTES:
            raise InvalidInput(
                f'"{path}" unpacks to more than the limit of {limits.UNPACKED_BYTES / limits.GIB:g} GiB. '
                "Verify the model in parts."
            )
        yield file
