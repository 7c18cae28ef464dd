"""Why a case did not pass, as a code. Messages are for people, and nothing reads them back."""

from enum import StrEnum


class Cause(StrEnum):
    # There were no outputs to judge.
    BAD_INPUT = "bad_input"
    UNAVAILABLE = "unavailable"
    DECLINED = "declined"
    DECLINED_OPEN = "declined_open"  # declined at open sizes, and fixed ones were not tried
    UNPROVEN_DEVICE = "unproven_device"  # nothing shows that it ran on the device, and not on the CPU
    FAILED = "failed"  # the converter or the runtime died, or raised an error
    OUT_OF_MEMORY = "out_of_memory"
    TIMED_OUT = "timed_out"
    BAD_OUTPUTS = "bad_outputs"  # outputs are missing or unreadable
    WRONG_INPUTS = "wrong_inputs"  # the file needs an input that its source lacks
    # The outputs are wrong.
    WRONG_SHAPE = "wrong_shape"
    WRONG_SPECIAL = "wrong_special"  # NaN or infinity, where the other side has none
    WRONG_INTEGERS = "wrong_integers"
    WRONG_VALUES = "wrong_values"
    LOST_PRECISION = "lost_precision"
