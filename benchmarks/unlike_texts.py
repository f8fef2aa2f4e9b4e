"""Writes code.txt and chat.txt, the two texts of docs/quality.md that are unlike the calibration text.

python benchmarks/unlike_texts.py FOLDER
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tmac_py.llama_build.source import llama_source

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCES, CHARACTERS = ("gguf-py/gguf/gguf_reader.py", "src/llama-grammar.cpp"), 7000
TASKS = (
    "Explain {} to a child.",
    "Give me three tips on {}.",
    "Write a short email to a friend about {}.",
    "What do beginners get wrong about {}?",
)
TOPICS = (
    "baking bread",
    "saving money",
    "learning Spanish",
    "repairing a bicycle",
    "sleeping well",
    "growing tomatoes",
)


def code():
    return "\n".join((llama_source() / name).read_text(encoding="utf-8")[:CHARACTERS] for name in SOURCES)


def chat():
    """The float model's own answers, sampled, in its chat template."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    turns = [[{"role": "user", "content": task.format(topic)}] for topic in TOPICS for task in TASKS]
    prompts = tokenizer.apply_chat_template(turns, add_generation_prompt=True, padding=True, return_tensors="pt")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    answers = model.generate(**prompts, max_new_tokens=192, do_sample=True, temperature=0.7)
    texts = tokenizer.batch_decode(answers[:, prompts.input_ids.shape[1] :], skip_special_tokens=True)
    conversations = [[*turn, {"role": "assistant", "content": text}] for turn, text in zip(turns, texts, strict=True)]
    return "".join(tokenizer.apply_chat_template(conversations, tokenize=False))


def written_to(folder):
    for write in (code, chat):
        if not (path := folder / f"{write.__name__}.txt").exists():
            path.write_text(write(), encoding="utf-8")
    return {name: folder / f"{name}.txt" for name in ("code", "chat")}


if __name__ == "__main__":
    written_to(Path(sys.argv[1]))
