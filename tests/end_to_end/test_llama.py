"""`examples/llama/` against `transformers`, on a tiny model with random weights."""

import importlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tkc.devices import first_present

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

EXAMPLE = Path(__file__).parents[2] / "examples" / "llama"
LENGTH, PROMPT = 24, [5, 60, 7]
needs_opencl = pytest.mark.skipif(not first_present(["opencl:cpu"]), reason="there is no OpenCL")


@pytest.fixture
def llama(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("llama")


def tiny_model(**changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 136, "vocab_size": 104, "head_dim": 64}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 3, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(**sizes | counts | changes, initializer_range=0.1)
    model = transformers.LlamaForCausalLM(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.uniform_(0.5, 1.5)
            weight.copy_(weight.bfloat16())
    return model


def greedy_tokens(model, count):
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    return model.generate(torch.tensor([PROMPT]), **options)[0].tolist()


def assert_logits_agree(llama, model, device, folder, sm, batch, prompt):
    tokens = torch.randint(model.config.vocab_size, (batch, prompt + 2))
    with torch.no_grad():
        wanted = model(tokens).logits[:, prompt - 1 :]
    weights = llama.arrange(model, LENGTH)
    if device == "cuda":
        weights = llama.Weights(*(tensor.cuda() for tensor in weights))
    ops = llama.load_ops(device, model.config.head_dim, folder, sm)
    sequences = llama.Sequences(ops, weights, batch, model.config.rms_norm_eps)
    got = [sequences.start(tokens[:, :prompt]), *map(sequences.add, tokens[:, prompt:].T)]
    error = (torch.stack(got, 1).cpu().float() - wanted).norm(dim=-1) / wanted.norm(dim=-1)
    assert error.max() < 0.03


def test_logits_agree(llama, device, sm, tmp_path):
    assert_logits_agree(llama, tiny_model(), device, tmp_path, sm, batch=2, prompt=5)


@needs_opencl
def test_logits_agree_on_the_cpu(llama, tmp_path):
    assert_logits_agree(llama, tiny_model(), "opencl", tmp_path, None, batch=2, prompt=6)


@pytest.mark.parametrize(("batch", "prompt"), [(1, 1), (1, 20), (9, 8)])
def test_logits_agree_on_hoppers_tiles(llama, tmp_path, batch, prompt):
    model = tiny_model(
        head_dim=128, num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True
    )
    assert_logits_agree(llama, model, "interpret", tmp_path, 90, batch, prompt)


def test_greedy_tokens_agree_with_a_saved_checkpoint(llama, tmp_path):
    tiny_model().save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    sequence = llama.Sequences(
        llama.load_ops("interpret", 64, tmp_path), llama.arrange(model, 6), 1, 1e-6
    )
    tokens = list(itertools.islice(llama.greedy(sequence, PROMPT), 10))
    assert PROMPT + tokens == greedy_tokens(model, 4)
    with pytest.raises(ValueError, match="the cache is full"):
        sequence.add(torch.tensor([1]))


def test_another_kind_of_model_is_refused(llama):
    with pytest.raises(ValueError, match="no biases"):
        llama.arrange(tiny_model(attention_bias=True), LENGTH)


@pytest.fixture
def c_program(llama, tmp_path, monkeypatch):
    """Builds it for a target, and has it continue `PROMPT`."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run(target, weights):
        settings = f"TKC_OUT={tmp_path}", f"TARGET={target}", "TKC_CFLAGS=-O0"
        subprocess.run(["make", "-s", "-C", EXAMPLE, *settings, tmp_path / "llama"], check=True)
        with open(tmp_path / "weights", "wb") as file:
            llama.export(weights, 1e-6, file)
        command = [tmp_path / "llama", tmp_path / "weights", *map(str, PROMPT)]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def test_the_c_program_gives_pythons_tokens(llama, c_program, sm, tmp_path):
    weights = llama.arrange(tiny_model(), 8)
    ran = c_program(sm, weights)
    if not torch.cuda.is_available():
        assert ran.returncode == 1 and "no usable GPU" in ran.stderr
        return
    weights = llama.Weights(*(tensor.cuda() for tensor in weights))
    sequence = llama.Sequences(llama.load_ops("cuda", 64, tmp_path / "python"), weights, 1, 1e-6)
    assert list(map(int, ran.stdout.split())) == list(llama.greedy(sequence, PROMPT))


@needs_opencl
@pytest.mark.full
def test_the_c_program_gives_the_tokens_of_transformers_on_the_cpu(llama, c_program):
    ran = c_program("spirv", llama.arrange(model := tiny_model(), 6))
    assert PROMPT + list(map(int, ran.stdout.split())) == greedy_tokens(model, 4), ran.stderr
