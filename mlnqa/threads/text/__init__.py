"""Text analysis for Japanese and English, as arrays over many texts at once."""

from mlnqa.threads.text.clean import normalize_text, split_sentences
from mlnqa.threads.text.lexeme import Entity, PartOfSpeech
from mlnqa.threads.text.tokens import Tokens, analyze_texts

__all__ = ["Entity", "PartOfSpeech", "Tokens", "analyze_texts", "normalize_text", "split_sentences"]
