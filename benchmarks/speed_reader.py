"""The reader and its peers, for speed.py. They need onnx, onnxruntime, openvino and llama-server.

Every side gives the state at a text's last token. A peer gets the reader's own tokens, one text at a time, so
it neither tokenizes nor pads. The runtimes get a model that is cut to the layers that the reader runs.
"""

import os
import resource
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hushtune.models import hub
from hushtune.pipelines.preferences.settings import READER_TOKENS

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
Texts = list[tuple[str, str]]
Run = Callable[[list[int]], np.ndarray]


def list_peers() -> dict[str, dict[str, Callable]]:
    """By precision. ONNX Runtime has no bfloat16 on a CPU."""
    import torch

    from hushtune.models.device import language_model_dtype

    peers = {
        "Transformers": partial(transformers, is_cut=False),
        "Transformers, cut": partial(transformers, is_cut=True),
        "llama.cpp": llama_cpp,
        "OpenVINO": open_vino,
    }
    has_bfloat16 = language_model_dtype(torch.device("cpu")) == torch.bfloat16
    return ({"bfloat16": peers} if has_bfloat16 else {}) | {"float32": peers | {"ONNX Runtime": onnx_runtime}}


def read(texts: Texts, precision: str) -> tuple[float, np.ndarray, int]:
    """hushtune's seconds, states and peak memory."""
    import torch

    from hushtune.models import reader
    from hushtune.models.embedding import Embedder

    reader.language_model_dtype = lambda device: getattr(torch, precision)
    embedder = Embedder(hub.fetch(MODEL, Path()), READER_TOKENS, reader.Reader)
    embedder.read(["Is it warm?", "Is it cold?"], ["Yes.", "No."])
    start, rows = time.perf_counter(), embedder.read(*zip(*texts, strict=True))
    seconds, memory = time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, _unit(rows[:, -embedder.hidden_size :]), memory


def time_peer(load: Callable, folder: Path, precision: str, tokens: list, workers: int) -> tuple[float, Any]:
    with load(folder, precision, workers) as run, ThreadPoolExecutor(workers) as pool:
        list(pool.map(run, [tokens[0][:16]] * workers))
        start, states = time.perf_counter(), list(pool.map(run, tokens))
        return time.perf_counter() - start, _unit(np.array(states))


def prepare(texts: Texts, folder: Path) -> list[list[int]]:
    """Write the cut model in each runtime's format, and return the texts' tokens."""
    import gguf
    import torch

    from hushtune.models.reader import Reader

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from gguf_file import write_gguf

    source, model = hub.fetch(MODEL, Path()), _load("float32", is_cut=True)
    for precision, kind in (("float32", "F32"), ("bfloat16", "BF16")):
        layers, matrices = model.config.num_hidden_layers, gguf.GGMLQuantizationType[kind]
        write_gguf(source, folder / f"{precision}.gguf", layers, matrices)

    class LastState(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: torch.Tensor) -> torch.Tensor:
            mask = torch.full((1, 1, ids.shape[1], ids.shape[1]), -1e30).triu(1)
            return self.model(input_ids=ids, attention_mask=mask, use_cache=False).last_hidden_state[0, -1]

    names = {"input_names": ["ids"], "dynamic_axes": {"ids": {1: "tokens"}}}
    torch.onnx.export(LastState(), (torch.arange(9)[None],), folder / "model.onnx", dynamo=False, **names)
    return [np.concatenate(text).tolist() for text in Reader(source, READER_TOKENS).tokenize_pairs(texts)]


@contextmanager
def transformers(folder: Path, precision: str, workers: int, is_cut: bool) -> Iterator[Run]:
    """Uncut, it is called as its manual shows: for the states of all layers, of which one is kept."""
    import torch

    from hushtune.models.reader import count_layers_to_read

    torch.set_num_threads(_count_threads(workers))
    model = _load(precision, is_cut)

    @torch.inference_mode()
    def run(ids: list[int]) -> np.ndarray:
        output = model(input_ids=torch.tensor([ids]), use_cache=False, output_hidden_states=not is_cut)
        if is_cut:
            return output.last_hidden_state[0, -1].float().numpy()
        return (
            model.norm(output.hidden_states[count_layers_to_read(model.config, False)][0, -1]).float().numpy()
        )

    yield run


@contextmanager
def onnx_runtime(folder: Path, precision: str, workers: int) -> Iterator[Run]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _count_threads(workers)
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    yield lambda ids: session.run(None, {"ids": np.array([ids])})[0]


@contextmanager
def open_vino(folder: Path, precision: str, workers: int) -> Iterator[Run]:
    import openvino

    hint = {"float32": "f32", "bfloat16": "bf16"}[precision]
    options = {"INFERENCE_PRECISION_HINT": hint, "NUM_STREAMS": workers, "ENABLE_HYPER_THREADING": True}
    model, own = openvino.Core().compile_model(folder / "model.onnx", "CPU", options), threading.local()

    def run(ids: list[int]) -> np.ndarray:
        own.request = getattr(own, "request", None) or model.create_infer_request()
        return own.request.infer([np.array([ids])])[0]

    yield run


@contextmanager
def llama_cpp(folder: Path, precision: str, workers: int) -> Iterator[Run]:
    import httpx

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"--embeddings --pooling last --host 127.0.0.1 --port {port} --threads {os.cpu_count()}"
    command += f" --parallel {workers} --ctx-size {workers * READER_TOKENS}"
    command = ["llama-server", "--model", folder / f"{precision}.gguf", *command.split()]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.HTTPError):
                    client.get("/health").raise_for_status()
                    break
                time.sleep(0.2)
            yield lambda ids: client.post("/v1/embeddings", json={"input": ids}).json()["data"][0][
                "embedding"
            ]
        finally:
            server.terminate()


def _load(precision: str, is_cut: bool) -> Any:
    from transformers import AutoConfig, AutoModel

    from hushtune.models import device, reader

    config = AutoConfig.from_pretrained(source := hub.fetch(MODEL, Path()))
    if is_cut:
        reader.keep_first_layers(config, reader.count_layers_to_read(config, has_head=False))
    with device.silence_transformers():
        return AutoModel.from_pretrained(source, config=config, dtype=precision).eval()


def _count_threads(workers: int) -> int:
    return (os.cpu_count() or workers) // workers


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
