"""From a .cu file as people save it to the device code that NVRTC accepts.

Local headers are found and read, host includes are dropped, and every declaration that device code
does not need is blanked. Nothing moves, so line numbers hold.
"""

import bisect
import codecs
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from halotile._cuda import nvrtc
from halotile._cuda.declarations import Declaration, Token, split, split_list, tokenize
from halotile._cuda.prelude import STAND_IN, prelude, stand_ins
from halotile._cuda.pruning import host_members, needed

MAX_BYTES = 16 << 20  # of one file, CUDA or PTX
PRELUDE = f"{STAND_IN}prelude.h"

_ATTEMPTS = 4
_PLATFORM = ("__linux__", "__unix__")
_DEVICE_MARKS = frozenset({"__global__", "__device__", "__constant__", "__shared__", "__managed__"})
_TYPE_ENDINGS = ("int", "char", "short", "long", "float", "double", "const", "__restrict__")
_INCLUDE = re.compile(r'#\s*include\s*(?:"([^"\n]+)"|<([^>\n]+)>)')
_DEFINE = re.compile(r"#\s*define\s+(\w+)(.*)", re.DOTALL)
_BUNDLED = re.compile(
    r"(cuda|nv|cooperative_groups)/.*|cub/(block|warp|thread)/.*|thrust/(complex|pair|tuple)\.h"
    r"|(cooperative_groups|mma|cuComplex|math_constants|vector_types)\.h"
    r"|cuda_(awbarrier\w*|pipeline\w*|bf16|fp16|fp[468]|tf32)\.h"
)
# Headers of the system that people put in quotes. Any other quoted one has to exist.
_SYSTEM = re.compile(
    r"(cuda|cublas|cudnn|curand|cufft|cusparse|device_|helper_|driver_|sm_\d|nvToolsExt)\w*\.h"
    r"|(std\w+|math|string|time|assert|float|limits|unistd|malloc|omp|windows)\.h"
    r"|(sys|thrust|cub|torch|ATen|c10)/.*|\w+"
)


@dataclass(frozen=True)
class Source:
    """A program's files, and what they declare."""

    name: str  # of the main file
    texts: dict[str, str] = field(default_factory=dict)  # as written, by name
    includes: dict[str, list[tuple[Token, str]]] = field(default_factory=dict)  # and replacements
    declarations: dict[str, list[Declaration]] = field(default_factory=dict)
    passed_over: dict[str, list[Token]] = field(default_factory=dict)  # see `tokenize`
    macros: dict[str, list[list[str]]] = field(default_factory=dict)  # each definition's tokens

    def compile(
        self,
        *,
        arch: str,
        defines: Mapping[str, object] | None = None,
        options: Sequence[str] = (),
        expressions: Sequence[str] = (),
    ) -> nvrtc.Compiled:
        """Compile the device code, with the arguments of `nvrtc.compile_cuda`."""
        macros = {name: nvrtc.macro_text(name, value) for name, value in (defines or {}).items()}
        # The compiler's own header would be broken by a macro such as T, so most come after it.
        early = {name: text for name, text in macros.items() if re.match(r"_|NDEBUG$", name)}
        late = "".join(f"#undef {k.split('(')[0]}\n#define {k} {v}\n\n" for k, v in macros.items())
        wanted = set(re.findall(r"\w+", " ".join([*expressions, *macros.values()])))
        # What is left without a mark is constexpr, or a constant: kernels may use those.
        flags = [f"--pre-include={PRELUDE}", "--device-as-default-execution-space", *options]
        dropped: list[Declaration] = []
        errors: list[nvrtc.CompileError] = []
        while True:
            files = self.device_code(wanted, dropped)
            files[PRELUDE] += late
            has_int128 = any("int128" in text for text in files.values())
            try:
                return nvrtc.compile_cuda(
                    files.pop(self.name),
                    arch=arch,
                    name=self.name,
                    headers=files,
                    defines=early,
                    options=flags + ["--device-int128"] * has_int128,
                    expressions=expressions,
                )
            except nvrtc.CompileError as error:
                # Host code is kept by mistake when a kernel has a variable of the same name.
                errors.append(error)
                suspects = [each for each in self._unmarked_at(str(error)) if each not in dropped]
                if not suspects or len(errors) == _ATTEMPTS:
                    raise errors[0] from None
                dropped += suspects

    def device_code(self, wanted: Set[str], dropped: Sequence[Declaration]) -> dict[str, str]:
        """Each file with only what device code and the names `wanted` need, and the prelude."""
        marks = self._spellings(_DEVICE_MARKS)
        listed = itertools.chain(*self.declarations.values())
        needs = needed([each for each in listed if each not in dropped], self.macros, marks, wanted)
        files = {}
        for name, text in self.texts.items():
            edits = list(self.includes[name])
            for each in self.declarations[name]:
                removed = host_members(each, marks) if each in needs.declarations else [each]
                edits += [(token, "") for part in removed for token in part.tokens]
            starts = [each.tokens[0].start for each in self.declarations[name]]
            for token in self.passed_over[name]:  # it shares the fate of its first alternative
                before = bisect.bisect(starts, token.start)
                if before and self.declarations[name][before - 1] not in needs.declarations:
                    edits.append((token, ""))
            files[name] = edited(text, edits)
        files[PRELUDE] = prelude(needs.undeclared, needs.qualified["std"], needs.qualified["cub"])
        for name in _PLATFORM:  # nvcc's host compiler defines these, and NVRTC does not
            if any(name in text for text in self.texts.values()):
                files[PRELUDE] += f"#ifndef {name}\n#define {name} 1\n#endif\n"
        return files | stand_ins(files[PRELUDE])

    def _unmarked_at(self, log: str) -> Iterator[Declaration]:
        """The declarations that hold errors and are not marked as device code."""
        marks = self._spellings(_DEVICE_MARKS)
        for name, text in self.texts.items():
            starts = [0, *(match.end() for match in re.finditer("\n", text)), len(text)]
            for line in map(int, re.findall(rf"{re.escape(name)}\((\d+)\): error", log)):
                start, end = starts[min(line, len(starts)) - 1], starts[min(line, len(starts) - 1)]
                for each in self.declarations[name]:
                    is_there = each.tokens[0].start < end and each.tokens[-1].end > start
                    if is_there and not each.words & marks:
                        yield each

    def parameters(self, kernel: str) -> list[list[tuple[str, str]]]:
        """For each declaration of a kernel, the type and the name of each parameter."""
        found = (each for each in self._marked("__global__") if kernel in each.shape)
        lists = (split_list(each.inside("(", after=kernel)) for each in found)
        return [[_typed_name(words) for words in each if words != ["void"]] for each in lists]

    def kernel_templates(self) -> list[str]:
        found = (each for each in self._marked("__global__") if "template" in each.shape)
        names = (each.shape[each.shape.index("(") - 1] for each in found if "(" in each.shape)
        return list(dict.fromkeys(name for name in names if name.isidentifier()))

    def qualified(self, kernel: str) -> str:
        """A kernel's name with its namespaces, if it is given without."""
        scopes = {each.scope for each in self._marked("__global__") if kernel in each.shape}
        return "::".join([*scopes.pop(), kernel]) if len(scopes) == 1 else kernel

    def variable_type(self, name: str) -> str:
        """The type of a device variable or of its elements, or "" if that is not plain to see."""
        marked = self._marked("__device__", "__constant__", "__managed__")
        found = [each.shape for each in marked if not each.is_function and name in each.names]
        heads = ([*itertools.takewhile(lambda w: w not in ("[", "=", ",", ";"), s)] for s in found)
        types = {" ".join(head[:-1]) for head in heads}
        return types.pop() if len(types) == 1 else ""

    def _marked(self, *marks: str) -> Iterator[Declaration]:
        spellings = self._spellings({*marks})
        return (d for listed in self.declarations.values() for d in listed if d.words & spellings)

    def _spellings(self, words: Set[str]) -> frozenset[str]:
        """`words`, and the macros that expand to any of them."""
        found = set(words)
        while more := {
            name
            for name, definitions in self.macros.items()
            if name not in found and any(found.intersection(each) for each in definitions)
        }:
            found |= more
        return frozenset(found)


def load(
    text: str,
    name: str = "kernel.cu",
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    beside: Path | None = None,
) -> Source:
    """A program from the text of its main file, which is in the folder `beside`.

    Headers are sought beside their includer first, unless they are the system's.
    """
    home = [beside] if beside else []
    source, folders = Source(name), [Path(each) for each in include_dirs]
    names: dict[Path, str] = {}

    def add(name: str, text: str, beside: list[Path]) -> None:
        source.texts[name] = text = normalized(text, name)
        code, directives, source.passed_over[name] = tokenize(text)
        source.declarations[name] = list(split(code))
        source.includes[name] = []
        for directive in directives:
            if match := _DEFINE.match(directive.text):
                body, _, _ = tokenize(match[2].replace("#", " ").replace("\\\n", " "))
                source.macros.setdefault(match[1], []).append([token.text for token in body])
            elif match := _INCLUDE.match(directive.text):
                replacement = include(match[1] or match[2], bool(match[1]), beside)
                source.includes[name].append((Token(match[0], directive.start), replacement))

    def include(header: str, is_quoted: bool, beside: list[Path]) -> str:
        if _BUNDLED.fullmatch(header):
            return f"#include <{header}>"
        is_system = not is_quoted and _SYSTEM.fullmatch(header)
        places = [*(beside if is_quoted else []), *([] if is_system else home), *folders]
        paths = [folder / header.replace("\\", "/") for folder in places]
        path = next((each.resolve() for each in paths if each.is_file()), None)
        if path is None or (path.parent / "crt" / "host_defines.h").exists():  # a toolkit's own
            if not is_quoted or _SYSTEM.fullmatch(header):
                return ""
            return f'#error cannot find "{header}": give its folder with -I or include_dirs //'
        if path not in names:
            is_taken = path.name in source.texts
            names[path] = f"{path.stem}-{len(names)}{path.suffix}" if is_taken else path.name
            add(names[path], read_text(path), [path.parent])
        return f'#include "{names[path]}"'

    add(name, text, home)
    return source


def split_options(options: Sequence[str]) -> tuple[list[str], list[str], dict[str, str]]:
    """The compiler's options, and apart from them the folders of `-I` and the macros of `-D`.

    The compiler must not read headers itself, or a changed one would not change the cache's key.
    """
    kept, folders, macros, rest = [], [], {}, iter(options)
    for option in rest:
        if match := re.fullmatch(r"(?:-I|--include-path)[= ]?(.*)", option):
            folders.append(match[1] or next(rest, ""))
        elif match := re.fullmatch(r"(?:-D|--define-macro)[= ]?(.*)", option):
            name, equals, value = (match[1] or next(rest, "")).partition("=")
            macros[name] = value if equals else "1"
        elif not re.fullmatch(r"-O[0-3]", option):  # nvcc's, for host code
            kept.append(option)
    return kept, folders, macros


def read_text(path: Path) -> str:
    """A file's text, in whichever encoding an editor saved it."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def normalized(text: str, name: str) -> str:
    """Text with plain line ends and spaces, and without the marks that editors add."""
    if not isinstance(text, str):
        raise TypeError(f"the source must be a str, not {type(text).__name__}")
    if len(text) > MAX_BYTES:
        raise ValueError(f"{name} is larger than the limit of {MAX_BYTES >> 20} MB")
    if "\0" in text:
        raise ValueError(f"{name} is not a text file: it holds a NUL character")
    text = re.sub("\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    return re.sub("[\ufeff\u200b\x1a]", "", text)


def edited(text: str, edits: list[tuple[Token, str]]) -> str:
    pieces, at = [], 0
    for token, replacement in sorted(edits, key=lambda edit: edit[0].start):
        pieces += [text[at : token.start], replacement or re.sub(r"[^\n]", " ", token.text)]
        at = token.end
    return "".join([*pieces, text[at:], "\n"])


def _typed_name(words: list[str]) -> tuple[str, str]:
    """A parameter's type and name."""
    words = [*itertools.takewhile(lambda word: word != "=", words)]
    if "[" in words:
        *kind, name = words[: words.index("[")] or [""]
        words = [*kind, "*", name]
    has_name = len(words) > 1 and words[-1].isidentifier() and words[-1] not in _TYPE_ENDINGS
    text = " ".join(words[:-1] if has_name else words)
    return re.sub(r" (?=[*&:<>,])|(?<=[:<]) ", "", text), words[-1] * has_name
