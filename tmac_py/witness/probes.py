"""The texts of a witness, and transformers' tokens for them."""

import warnings
from typing import Any

from tmac_py.witness.record import Probe

CHAT = "the chat template"
QUESTION = "What is 12 + 30? Answer in one line."
PASSAGE = (
    "Rivers carry water from the mountains to the sea. On the way they cut valleys, feed the fields, and supply the "
    "towns that have grown up on their banks. In 1927 a great flood covered more than 70,000 square kilometres of "
    "land, and many people had to leave their homes.\n\n"
    '"Why don\'t you build a higher wall?" the child asked her father. '
    "He thought for a moment, and said that the water would only go somewhere else.\n\n"
    "def total(numbers):\n    return sum(x for x in numbers if x > 0)\n"
)
_EXACT = {
    "English": PASSAGE,
    "capitals and contractions": "I'LL say it's McDonald's, they've SEEN iPhones; we'd HTTPServer don'T",
    "numbers": "0 7 42 365 1024 31415 1234567890 3.14 1,000,000 x86_64 2026-12-26 $9.99 50%",
    "punctuation": "a--b...c?!(d)[e]{f}<g>/h\\i|j_k*l&m#n@o^p~q`r=s+t \"u\" 'v' === --> ://",
    "white space": "a b  c   d     e\tf\t\tg\nh\n\ni \n j\r\nk  1 .\n    l ",
    "Latin and Cyrillic": "Größe, déjà vu, señor, İstanbul, Việt Nam. Привет, мир! Ελληνικά.",
    "East Asian": "今天天气很好。こんにちは、カタカナ。안녕하세요 ＡＢＣ１２３",  # noqa: RUF001
    "Arabic, Hebrew and emoji": "مرحبا بالعالم שלום עולם 🙂🚀 €½→",
}
_KNOWN_TO_DIFFER = {
    "combining marks": "cafe\u0301 नमस्ते दुनिया สวัสดี 👩\u200d🔬",
    "leading spaces": "  indented",
    "long runs of spaces": "a" + " " * 19 + "b\u00a0\u00a0c\u3000d",
}
_MOST_ADDED_TOKENS = 2048


def leading_tokens(tokenizer: Any) -> list[int]:
    """What transformers puts before every text."""
    plain = tokenizer.encode("x", add_special_tokens=False)
    marked: list[int] = tokenizer.encode("x")
    return marked[: marked.index(plain[0])]


def chat_of(tokenizer: Any) -> str | None:
    if not tokenizer.chat_template:
        return None
    try:
        turns = [{"role": "user", "content": QUESTION}]
        return str(tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))
    except Exception as error:  # a template is a program, and can fail in any way
        warnings.warn(f"The chat template fails in transformers too ({error}), so only --raw works.", stacklevel=2)
        return None


def probes_of(tokenizer: Any, rows: int, chat: str | None) -> list[Probe]:
    """`rows` are the embedding's."""
    lead = leading_tokens(tokenizer)

    def probe(name: str, text: str, must_agree: bool) -> Probe:
        tokens = tokenizer.encode(text, add_special_tokens=False)
        return Probe(name, text, tokens if name == CHAT and tokens[: len(lead)] == lead else lead + tokens, must_agree)

    added = [(index, token.content) for index, token in sorted(tokenizer.added_tokens_decoder.items()) if index < rows]
    probes = [probe(name, text, True) for name, text in _EXACT.items()]
    probes += [Probe("an added token", text, [*lead, index], True) for index, text in added[:_MOST_ADDED_TOKENS]]
    probes += [probe(name, text, False) for name, text in _KNOWN_TO_DIFFER.items()]
    probes += [probe("text beside added tokens", f"a{text}b {text} c", False) for _, text in added[-1:]]
    return probes + ([probe(CHAT, chat, False)] if chat else [])
