"""What is said of a program that does not build."""

import re

from halotile._cuda.nvrtc import CompileError
from halotile.emulator._faults import Line
from halotile.emulator._host import libraries
from halotile.emulator._host.units import Unit

_ERRORS_SHOWN = 5
_ERROR = re.compile(r"^(?:\./)?(.+?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)", re.MULTILINE)
_NEEDED_FROM = re.compile(r"^(?:\./)?(.+?):(\d+):(?:\d+:)? +(?:required from|note:)", re.MULTILINE)
_UNDEFINED = re.compile(r"undefined (?:reference to [`'‘](.+)['’]|symbol: (.+))")
_ADVICE = {
    r"'texture'|texture<": "The emulator has no textures.",
    r"No such file|file not found": "Give the header's folder with -I.",
}


def at_line(line: Line, problem: str) -> str:
    return f"{line}: {problem}" + f"\n  line {line.number}: {line.text}" * bool(line.text)


def compile_error(unit: Unit, log: str) -> CompileError:
    """The compiler's first errors, each with the line as the program has it."""
    messages = []
    for error in list(_ERROR.finditer(log))[:_ERRORS_SHOWN]:
        file, number, problem = error[1], int(error[2]), error[3]
        if file not in unit.source.texts:  # it is in a template: show the line that uses it
            uses = [m for m in _NEEDED_FROM.finditer(log) if m[1] in unit.source.texts]
            if uses:
                use = min(uses, key=lambda match: abs(match.start() - error.start()))
                file, number = use[1], int(use[2])
        problem = problem.replace("halotile::Launch::Launch", "<<< >>>")
        messages.append(at_line(unit.line(file, number), problem))
    text = "\n".join(dict.fromkeys(messages)) or log
    text += "".join(f"\n{advice}" for form, advice in _ADVICE.items() if re.search(form, text))
    return CompileError(f"{unit.source.name} does not compile:\n{text}")


def missing_library(unit: Unit, log: str) -> CompileError | None:
    """The error for a unit that fails at a name from a library whose header was left out."""
    included = {libraries.of_header(header) for header, _ in unit.includes()}
    included |= {libraries.of_name("cub") for header, _ in unit.includes() if "cub/" in header}
    for error in _ERROR.finditer(log):
        for word in re.findall(r"\w+", error[3].partition("; did you mean")[0]):
            if (library := libraries.of_name(word)) and library in included:
                line = unit.line(error[1], int(error[2]))
                return CompileError(at_line(line, _lacks_library(library, word)))
    return None


def link_error(log: str, last_uses: dict[str, Line]) -> CompileError:
    """`last_uses` has the last line of host code at which each word stands."""
    names = dict.fromkeys(found[1] or found[2] for found in _UNDEFINED.finditer(log))
    if "main" in names:
        return CompileError("the program has no main function. `halotile check` runs one kernel")
    problems = []
    for name in list(names)[:_ERRORS_SHOWN]:
        word = re.sub(
            r"_(v\d|ptsz|ptds)$", "", re.split(r"[(<]", name)[0].split("::")[-1].split()[-1]
        )
        if word.startswith("cuda") and "(" not in name:
            problem = f"the emulator does not have the runtime call {word}"
        elif "(" not in name and (library := libraries.of_name(word)):
            problem = _lacks_library(library, word)
        else:
            problem = f"{name} is not defined. Is one of the program's files missing?"
        problems.append(at_line(last_uses[word], problem) if word in last_uses else problem)
    return CompileError("\n".join(problems) or f"the program does not link:\n{_plain(log)}")


def _lacks_library(library: str, word: str) -> str:
    return f"the program uses {library} ({word}). The emulator has only the CUDA runtime"


def _plain(log: str) -> str:
    """The linker's lines, without the folders and sections of the build."""
    lines = log.split("\n")
    kept = (line for line in lines if not re.search("in function|collect2|linker command", line))
    noise = r"\S*\bld: |\S*halotile-unit-\d+/(unit\.o:)?(\./)?|:?\(\.\w[^)]*\)"
    return "\n".join(re.sub(noise, "", line) for line in kept)
