"""What is done for Windows, macOS and CUDA, against stand-ins for what those machines report."""

from types import SimpleNamespace

import numpy as np
import pytest

from turnscope.config.loading import load_settings
from turnscope.core import notices
from turnscope.core.errors import InputError
from turnscope.core.process import coarse_clock_warning
from turnscope.pipeline import stack
from turnscope.pipeline.providers.interfaces import Service
from turnscope.pipeline.providers.local import cuda
from turnscope.pipeline.providers.registry import PROVIDERS
from turnscope.pipeline.transports import devices
from turnscope.pipeline.transports.live import MutedMicrophone

NO_CUBLAS = "Library libcublas.so.12 is not found or cannot be loaded"


@pytest.fixture
def warned(monkeypatch):
    found = []
    monkeypatch.setattr(notices, "notify", found.append)
    return found


def test_a_clock_that_steps_is_warned_of():
    assert (coarse_clock_warning(1e-7), "15.6 ms" in coarse_clock_warning(0.015625)) == (None, True)


def test_on_windows_wasapi_is_chosen_for_the_default_and_for_a_name(monkeypatch):
    apis = [
        {"name": name, "default_input_device": -1, "default_output_device": index}
        for index, name in ((0, "MME"), (2, "Windows WASAPI"))
    ]
    channels = {"default_samplerate": 48_000, "max_input_channels": 0, "max_output_channels": 2}
    listed = [
        {"name": name, "hostapi": api, **channels} for api in (0, 1) for name in ("Speakers", "USB Speakers")
    ]
    library = SimpleNamespace(
        default=SimpleNamespace(device=(-1, 0)),
        query_devices=lambda: listed,
        query_hostapis=lambda index=None: apis if index is None else apis[index],
    )
    monkeypatch.setattr(devices, "portaudio", lambda: library)
    assert [devices.choose_device("output", wanted).index for wanted in (None, "usb", "1")] == [2, 3, 1]
    with pytest.raises(InputError, match=r"3 \(USB Speakers, Windows WASAPI\)"):
        devices.choose_device("output", "speak")


@pytest.mark.parametrize(("first_sample", "warnings"), [(0, 1), (1e-4, 0)])
def test_a_microphone_that_gives_only_zeros_is_warned_of_once(warned, first_sample, warnings):
    microphone = MutedMicrophone("Built-in")
    for block in [np.full(160, first_sample), *[np.zeros(160)] * 1000]:
        microphone.check(block)
    assert len(warned) == warnings


@pytest.fixture
def gpu(monkeypatch):
    """A machine that shows a GPU. `errors` holds what loading each service on it raises."""
    machine = SimpleNamespace(errors={}, tried=[], cublas=True)

    def entry(name):
        def build(_settings, setup):
            service = Service()
            service.device = "cpu" if name == "tts" else setup.device
            machine.tried.append(service.device)
            if service.device == "cuda" and name in machine.errors:
                raise RuntimeError(machine.errors[name])
            return service

        return build

    monkeypatch.setattr("ctranslate2.get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(cuda, "load_cublas", lambda: machine.cublas)
    for name in ("stt", "llm", "tts"):
        monkeypatch.setattr(PROVIDERS[name]["local"], "build", entry(name))
        monkeypatch.setattr(PROVIDERS[name]["local"], "check", lambda _: None)
    return machine


async def loaded(device):
    async with stack.open_stack(load_settings("local", None, [f"compute.device={device}"])) as opened:
        return opened.details


async def test_without_cublas_auto_takes_the_cpu_at_once_and_names_the_package(gpu, warned):
    gpu.cublas = False
    assert (await loaded("auto"))["notes"] == warned
    assert (set(gpu.tried), "pip install nvidia-cublas-cu12" in warned[0]) == ({"cpu"}, True)


async def test_each_models_own_device_is_recorded(gpu, warned):
    gpu.errors["llm"] = "CUDA failed with error out of memory"
    assert (await loaded("auto"))["devices"] == {"stt": "cuda", "llm": "cpu", "tts": "cpu"}
    assert "Free the GPU's memory" in warned[0]


async def test_a_model_that_cannot_use_the_cuda_asked_for_says_so(gpu, warned):
    await loaded("cuda")
    assert warned == ["compute.device is cuda, but tts runs on the CPU, as Piper needs onnxruntime-gpu."]


async def test_a_cuda_failure_names_the_library_and_another_names_the_model(gpu):
    gpu.errors["stt"] = NO_CUBLAS
    with pytest.raises(InputError, match=r"^CUDA cannot .*libcublas.so.12.*nvidia-cublas-cu12") as caught:
        await loaded("cuda")
    assert "model" not in str(caught.value)
    gpu.errors["stt"] = "Unable to open file 'model.bin'"
    with pytest.raises(InputError, match=r"Check stt\.model"):
        await loaded("auto")


async def test_a_gpu_is_not_taken_unasked(gpu):
    async with stack.open_stack(load_settings("local")):
        assert set(gpu.tried) == {"cpu"}
