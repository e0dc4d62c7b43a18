import types

import pytest

from chaos.emulator.kernels.errors import EmulatorLimitError, IllegalMemoryAccessError
from chaos.emulator.limits import naming_limits


def raise_(error):
    raise error


def missing_operator():
    return type("_OpNamespace", (), {})().rms_norm


def inside(module):
    return types.FunctionType(raise_.__code__, {"__name__": module})


@pytest.mark.parametrize(
    "fail",
    [
        missing_operator,
        lambda: raise_(ImportError("libcuda.so.1: cannot open shared object file")),
        lambda: raise_(NotImplementedError("\"addmm\" not implemented for 'Float8_e4m3fn'")),
        lambda: inside("torch.cuda.memory")(AssertionError("no device")),
        lambda: inside("chaos.emulator.experts")(TypeError("unexpected keyword argument")),
    ],
)
def test_a_failure_for_want_of_a_gpu_is_the_emulators(fail):
    with pytest.raises(EmulatorLimitError, match="as a GPU does") as caught, naming_limits():
        fail()
    assert str(caught.value.__cause__) in str(caught.value)


@pytest.mark.parametrize(
    "error",
    [
        ValueError("Too many allowed token IDs: 1025. The max size is 1024."),
        AttributeError("'NoneType' object has no attribute 'shape'"),
        NotImplementedError("Prompt logprobs with this method"),
        OverflowError("Python int too large to convert to C long"),
    ],
)
def test_any_other_failure_stays_vllms(error):
    with pytest.raises(type(error)) as caught, naming_limits():
        inside("vllm.v1.worker.gpu.model_runner")(error)
    assert caught.value is error


@pytest.mark.parametrize(
    ("module", "error"),
    [("device", OverflowError("int too large")), ("attention", IllegalMemoryAccessError("read"))],
)
def test_our_code_can_raise_for_a_fault_of_vllms(module, error):
    with pytest.raises(type(error)), naming_limits():
        inside(f"chaos.emulator.{module}")(error)
