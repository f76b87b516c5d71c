"""From a .cu file as people save it to the device code that NVRTC accepts.

Local headers are found and read, host includes are dropped, and every declaration that device code
does not need is blanked. Nothing moves, so line numbers hold.
"""

import codecs
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from halotile._cuda import nvrtc
from halotile._cuda.declarations import Declaration, Token, split, split_list, tokenize
from halotile._cuda.prelude import prelude

MAX_BYTES = 16 << 20  # of one file, CUDA or PTX
PRELUDE = "halotile-prelude.h"

_DEVICE_MARKS = frozenset({"__global__", "__device__", "__constant__", "__shared__", "__managed__"})
_HOST_NAMESPACES = frozenset(
    {"chrono", "chrono_literals", "literals", "thrust", "cv", "torch", "at"}
)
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
        given = [*expressions, *options, *map(str, (defines or {}).values())]
        files = self.device_code({word for text in given for word in re.findall(r"\w+", text)})
        # What is left without a mark is constexpr, or a constant: kernels may use those.
        flags = [f"--pre-include={PRELUDE}", "--device-as-default-execution-space", *options]
        return nvrtc.compile_cuda(
            files.pop(self.name),
            arch=arch,
            name=self.name,
            headers=files,
            defines=defines,
            options=flags,
            expressions=expressions,
        )

    def device_code(self, wanted: Set[str] = frozenset()) -> dict[str, str]:
        """Each file with only what device code and the names `wanted` need, and the prelude."""
        marks = self._spellings(_DEVICE_MARKS)
        everything = [each for listed in self.declarations.values() for each in listed]
        host_parts = {id(each): list(_host_members(each, marks)) for each in everything}
        declaring = defaultdict(list)
        for each in everything:
            if _may_serve_kernels(each):
                for name in each.names:
                    declaring[name].append(each)

        kept: set[int] = set()
        used: set[str] = set()
        qualified: dict[str, set[str]] = defaultdict(set)

        def use(words: Sequence[str]) -> None:
            for scope, colons, name in zip(words, words[1:], words[2:], strict=False):
                if colons == "::":
                    qualified[scope].add(name)
            for word in set(words) - used:
                used.add(word)
                pending.extend(declaring[word])
                for definition in self.macros.get(word, ()):
                    use(definition)

        pending = [
            each for each in everything if each.words & marks or _opens_device_namespace(each)
        ]
        use(sorted(wanted))
        while pending:
            if id(each := pending.pop()) not in kept:
                kept.add(id(each))
                dropped = {token for part in host_parts[id(each)] for token in part.tokens}
                use([token.text for token in each.tokens if token not in dropped])

        files = {}
        for name, text in self.texts.items():
            edits = list(self.includes[name])
            for each in self.declarations[name]:
                removed = host_parts[id(each)] if id(each) in kept else [each]
                edits += [(token, "") for part in removed for token in part.tokens]
            files[name] = _edited(text, edits)
        own = {
            name
            for each in everything
            if id(each) in kept and "enum" not in each.shape  # its names include its base type
            for name in each.names & {*each.shape}
        }
        files[PRELUDE] = prelude(used - own, qualified["std"], qualified["cub"])
        return files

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
    text: str, name: str = "kernel.cu", include_dirs: Iterable[str | os.PathLike[str]] = ()
) -> Source:
    """A program from its main file's text. Headers are sought beside their includer first."""
    source, folders = Source(name), [Path(each) for each in include_dirs]
    names: dict[Path, str] = {}

    def add(name: str, text: str, beside: list[Path]) -> None:
        source.texts[name] = text = normalized(text, name)
        code, directives = tokenize(text)
        source.declarations[name] = list(split(code))
        source.includes[name] = []
        for directive in directives:
            if match := _DEFINE.match(directive.text):
                body, _ = tokenize(match[2].replace("#", " ").replace("\\\n", " "))
                source.macros.setdefault(match[1], []).append([token.text for token in body])
            elif match := _INCLUDE.match(directive.text):
                replacement = include(match[1] or match[2], bool(match[1]), beside)
                source.includes[name].append((Token(match[0], directive.start), replacement))

    def include(header: str, is_quoted: bool, beside: list[Path]) -> str:
        if _BUNDLED.fullmatch(header):
            return f"#include <{header}>"
        paths = [folder / header.replace("\\", "/") for folder in [*beside * is_quoted, *folders]]
        path = next((each.resolve() for each in paths if each.is_file()), None)
        if path is None or (path.parent / "crt" / "host_defines.h").exists():  # a toolkit's own
            # The compiler reports a missing one, unless an #if leaves it out.
            return f'#include "{header}"' if is_quoted and not _SYSTEM.fullmatch(header) else ""
        if path not in names:
            is_taken = path.name in source.texts
            names[path] = f"{path.stem}-{len(names)}{path.suffix}" if is_taken else path.name
            add(names[path], read_text(path), [path.parent])
        return f'#include "{names[path]}"'

    add(name, text, [])
    return source


def split_options(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """The compiler's options, and apart from them the folders that `-I` names.

    The compiler must not read those itself, or a changed header would not change the cache's key.
    """
    kept, folders, rest = [], [], iter(options)
    for option in rest:
        if match := re.fullmatch(r"(?:-I|--include-path)[= ]?(.*)", option):
            folders.append(match[1] or next(rest, ""))
        else:
            kept.append(option)
    return kept, folders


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


def _may_serve_kernels(declaration: Declaration) -> bool:
    """Whether device code may use a declaration that has no mark: a type or a constant."""
    shape = set(declaration.shape)
    if declaration.is_function:
        return bool(shape & {"constexpr", "consteval"})
    kinds = {"const", "constexpr", "typedef", "using", "struct", "class", "union", "enum"}
    return bool(shape & (kinds | {"namespace", "concept"}))


def _opens_device_namespace(declaration: Declaration) -> bool:
    """Whether it is a `using namespace` that device code may rely on."""
    is_using = declaration.shape[:2] == ["using", "namespace"]
    return is_using and not declaration.words & _HOST_NAMESPACES


def _host_members(declaration: Declaration, marks: Set[str]) -> Iterator[Declaration]:
    """The methods of a class that only the host can call."""
    if not declaration.is_class or "enum" in declaration.shape:
        return
    for member in split(declaration.inside("{")):
        if not member.is_function:
            yield from _host_members(member, marks)
        elif not (member.words & marks or _may_serve_kernels(member)):
            is_pointer = [token.text for token in member.inside("(")[:1]] == ["*"]
            is_macro = member.shape[0].isupper() and member.shape[1:] in (["("], ["(", ";"])
            if not (is_pointer or is_macro or "=" in member.shape[-3:]):
                yield member


def _edited(text: str, edits: list[tuple[Token, str]]) -> str:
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
