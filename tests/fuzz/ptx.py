"""Damaged PTX, which must run, or be refused with an error of the emulator's own."""

import difflib
import re

from support.ptx import SAMPLE, run

from halotile import emulator

# Any other message would be NumPy's.
_OWN_ERRORS = re.compile("invalid PTX|kernel named|argument|allows|a GPU has|not a text file")


def draw_family(dice, device):
    """Nothing is compiled, so cases need share nothing."""


def check(dice, family, note):
    text = dice.one(*[_tokens_changed] * 3, _lines_moved, _bytes_damaged)(SAMPLE, dice)
    note("\n".join(difflib.unified_diff(SAMPLE.split("\n"), text.split("\n"), n=0, lineterm="")))
    try:
        run(text)
    except (NotImplementedError, emulator.KernelFault):
        pass
    except ValueError as error:
        if not _OWN_ERRORS.search(str(error)):
            raise


def _tokens_changed(text, dice):
    """With a few tokens dropped, repeated, or swapped for others of the text or for extremes."""
    tokens = re.findall(r"\.?[\w%$]+\s*|\S\s*", text)
    extremes = ["0 ", "-1 ", "4294967296 ", "99999999999999999999 ", "1e999 ", "_ ", "é", "{", "("]
    extremes += [".pred ", ".b8 ", ".f64 ", ".b128 ", ".f16x2 ", ".v8", ".local", "%clock64 "]
    for _ in range(dice.randint(1, 2)):
        at = dice.randrange(len(tokens))
        alike = [each for each in tokens + extremes if each[:1] == tokens[at][:1]]
        others = [dice.choice(pool or tokens) for pool in (tokens, extremes, alike, alike, alike)]
        tokens[at] = dice.choice(["", tokens[at] * 2, *others])
    return "".join(tokens)


def _lines_moved(text, dice):
    glue = dice.one("\n", ";")
    parts = text.split(glue)
    at = dice.randrange(len(parts))
    parts.insert(dice.randrange(len(parts)), parts.pop(at) if dice.chance(0.5) else parts[at])
    return glue.join(parts)


def _bytes_damaged(text, dice):
    at = dice.randrange(len(text))
    rest = dice.one("", text[at:], text[at + 1 :], text[at + dice.size(200) :])
    return text[:at] + dice.one("", chr(dice.randrange(128)), chr(dice.size(0xFFFF))) + rest
