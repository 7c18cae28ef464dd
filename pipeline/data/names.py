"""Which stored tensor belongs to which port."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from opverify.pipeline.core.frozen import Port
from opverify.pipeline.core.tensors import plain_name


def keys_of(ports: Sequence[Port], keys: Collection[str]) -> dict[Port, str]:
    """The key for each port that has one. A port's own name beats its tensor's, and that its aliases."""
    own_names = {plain_name(port.name) for port in ports}
    respelled = {port: _vendors_names(port) for port in ports}
    claims = Counter(name for names in respelled.values() for name in names)
    found = {}
    for port in ports:
        others = [*map(plain_name, (port.tensor, *port.aliases)), *(n for n in respelled[port] if claims[n] == 1)]
        candidates = [plain_name(port.name), *(name for name in others if name not in own_names)]
        if (key := next((name for name in candidates if name in keys), None)) is not None:
            found[port] = key
    return found


def _vendors_names(port: Port) -> list[str]:
    """Tools that write a file for each tensor turn `a/b:0` into `a_b` or `a_b_0`, and MNN `split:1` into `split1`."""
    flattened = (re.sub("[/:]", "_", name) for name in (port.name, plain_name(port.tensor), port.tensor))
    joined = (plain_name(tensor).replace(":", "") for tensor in (port.tensor, *port.aliases))
    return list(dict.fromkeys((*flattened, *joined)))
