"""Weights that Keras saved with `max_shard_size`. It loads a whole model only from one file, so they are joined."""

import json
from pathlib import Path

import h5py

from opverify.pipeline.core import limits
from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.frontends.tensorflow.loaders.hdf5 import open_hdf5
from opverify.pipeline.frontends.tensorflow.loaders.variables import refuse_oversized_weights

SHARD_INDEX = "model.weights.json"


def join_shards(index: Path, joined: Path) -> None:
    size = 0
    with h5py.File(joined, "w") as target:
        for path in _shards_in(index):
            with open_hdf5(path) as shard:
                names: list[str] = []
                shard.visit(names.append)
                for name in names:  # a group comes before what it holds, and one layer's may be in several shards
                    if isinstance(item := shard[name], h5py.Dataset):
                        refuse_oversized_weights(size := size + item.nbytes)
                        shard.copy(item, target, name)
                    else:
                        target.require_group(name).attrs.update(item.attrs)


def _shards_in(index: Path) -> list[Path]:
    if index.stat().st_size > limits.KERAS_CONFIG_BYTES:
        raise InvalidInput(f'"{index}" is larger than the limit of {limits.KERAS_CONFIG_BYTES >> 20} MiB.')
    listed = json.loads(index.read_bytes())["weight_map"].values()
    names = sorted({name for each in listed for name in ([each] if isinstance(each, str) else each)})
    beside = {path.name: path for path in index.parent.iterdir() if path.is_file()}
    for name in names:
        if name not in beside:
            raise InvalidInput(f'"{index}" lists the shard {name!r}, which is not beside it. Copy all of the shards.')
    return [beside[name] for name in names]
