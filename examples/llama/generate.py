"""Generate text with a Llama-style model. It needs PyTorch and `transformers`.

python examples/llama/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "The capital of France is"
"""

import argparse
import itertools
import statistics
import sys
import time
from pathlib import Path

import llama
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import tkc
from tkc.devices import first_present


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    parser.add_argument("--device", choices=["cuda", "opencl", "interpret", "sim"])
    parser.add_argument("--build", type=Path, default="build", help="a folder for the binaries")
    parser.add_argument(
        "--export", type=Path, help="only write the weights for main.c, to this file"
    )
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    options.device = options.device or default_device()
    return options


def default_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "opencl" if first_present(["opencl:cpu"]) else "interpret"


def main() -> None:
    options = parse_arguments()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, use_safetensors=True)
    if not (prompt := tokenizer.encode(options.prompt)):
        raise ValueError("the prompt is empty")
    weights = llama.arrange(model, length=len(prompt) + options.tokens - 1)
    config, ends = model.config, torch.tensor(model.generation_config.eos_token_id or -1)
    if options.export:
        with options.export.open("xb") as file:
            llama.export(weights, config.rms_norm_eps, file)
        print(*prompt)
        return

    if options.device == "cuda":
        weights = llama.Weights(*(tensor.cuda() for tensor in weights))
    torch.set_num_threads(1)  # the others would spin on the cores that OpenCL needs
    ops = llama.load_ops(options.device, config.head_dim, options.build)
    printer = TextStreamer(tokenizer, skip_special_tokens=True)
    printer.put(torch.tensor(prompt))
    moments = []
    for token in llama.greedy(llama.Sequences(ops, weights, 1, config.rms_norm_eps), prompt):
        moments.append(time.perf_counter())
        if token in ends:
            break
        printer.put(torch.tensor([token]))
    printer.end()
    if steps := [after - before for before, after in itertools.pairwise(moments)]:
        rate = 1 / statistics.median(steps)
        print(f"{rate:.3g} tokens a second on {options.device}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, tkc.Error) as error:
        sys.exit(f"error: {error}")
