"""Generation of the self-contained program source for a Launch.

Includes are expanded before compilation, so that a changed header invalidates every binary cache, the driver's too.
"""

import json
import math
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from hashlib import sha256
from numbers import Integral, Real
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from clselect_runtime.device_info import DEVICE_FEATURES, DeviceInfo
from clselect_runtime.errors import BuildError
from clselect_runtime.launch import Launch
from clselect_runtime.lru_cache import LruCache

FileVersions = dict[Path, tuple[int, ...] | None]


class _ExpandedSource(NamedTuple):
    """A source with its includes expanded, the digest of its text without file names, and the files' versions."""

    text: str
    digest: str
    uses_vector_header: bool
    versions: FileVersions


INCLUDE_DIRECTORY = Path(__file__).with_name("include")
_LINE_DIRECTIVE = re.compile(r'#line (\d+) (".*")')
_INCLUDE_DIRECTIVE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">].*$', re.MULTILINE)
_EXPANDED_SOURCES: LruCache[str | Path, _ExpandedSource] = LruCache(64)
_resolve_path: Callable[[Path], Path] = lru_cache(maxsize=128)(Path.resolve)


class ProgramText(NamedTuple):
    """The source of a program.

    Attributes:
        defines: The `#define` lines.
        body: The code, with its includes expanded.
        digest: A digest of both without the file names, which differ between installations.
    """

    defines: str
    body: str
    digest: str


def make_program_text(launch: Launch, device: DeviceInfo) -> ProgramText:
    """Return the source of `launch`, with the device constants if it uses vector.h."""
    source, defines = _load_source(launch.source), launch.defines
    if source.uses_vector_header:
        features = {f"HAS_{feature.upper()}": feature in device.features for feature in DEVICE_FEATURES}
        platform = {"ON_CPU": device.is_cpu, "USE_COMPILER_EXTENSIONS": supports_compiler_extensions(device)}
        defines = {**platform, **features, **defines}
    values = [format_define(value).replace("\n", " \\\n") for value in defines.values()]
    lines = "".join([f"#define {name} {value}\n" for name, value in zip(defines, values, strict=True)])
    return ProgramText(lines, source.text, sha256((lines + source.digest).encode()).hexdigest())


def make_program_source(launch: Launch, device: DeviceInfo) -> str:
    """Return the result of `make_program_text` as the compiler receives it."""
    text = make_program_text(launch, device)
    return text.defines + text.body


def supports_compiler_extensions(device: DeviceInfo) -> bool:
    """Return whether compiler-specific builtins and attributes are known to work on the platform of `device`.

    `__clang__` is not a sufficient test: Mesa's Rusticl defines it, but terminates the process on `__builtin_prefetch`,
    and Mesa 25.0.7 miscompiles `always_inline` functions.
    """
    if device.platform in ("NVIDIA CUDA", "Oclgrind"):
        return True
    return device.is_cpu and device.platform in ("Intel(R) OpenCL", "Portable Computing Language")


def expand_includes(source: str | Path) -> str:
    """Return `source` with its includes expanded. The result is cached until one of the files changes."""
    return _load_source(source).text


def remap_log_locations(log: str, text: str) -> str:
    """Return the build log of `text` with original files and lines, for a compiler that ignores `#line`."""
    directives = [
        (line_number, match)
        for line_number, line in enumerate(text.split("\n"), 1)
        if (match := _LINE_DIRECTIVE.fullmatch(line))
    ]

    def remap_location(location: re.Match[str]) -> str:
        reported_line = int(location[1])
        for directive_line, directive in reversed(directives):
            if directive_line < reported_line:
                original_line = int(directive[1]) + reported_line - directive_line - 1
                return f"{json.loads(directive[2])}:{original_line}"
        return location[0]

    return re.sub(r"<kernel>:(\d+)", remap_location, log)


def _load_source(source: str | Path) -> _ExpandedSource:
    cached = _EXPANDED_SOURCES.get(source)
    if cached and all(_get_file_version(path) == version for path, version in cached.versions.items()):
        return cached
    versions: FileVersions = {}
    if isinstance(source, Path):
        versions[source] = _get_file_version(source)
        text = _expand_text(_read_source(source), source, (source,), versions)
    else:
        text = _expand_text(source, Path("<source>"), (), versions)
    digest = sha256(_LINE_DIRECTIVE.sub(r"#line \1", text).encode()).hexdigest()
    return _EXPANDED_SOURCES.put(source, _ExpandedSource(text, digest, "CLSELECT_VECTOR_H" in text, versions))


def _expand_text(text: str, path: Path, include_stack: tuple[Path, ...], versions: FileVersions) -> str:
    """Expand the includes of `text` recursively.

    Args:
        text: The OpenCL C code.
        path: Its file name for `#line` directives.
        include_stack: The files that are being expanded, `path` last. It is empty if `text` is not from a file.
        versions: Receives the version of every path that is searched, even if no file exists there.
    """
    directories = (path.parent, INCLUDE_DIRECTORY) if include_stack else (INCLUDE_DIRECTORY,)

    def format_line_directive(line_number: int) -> str:
        return f"#line {line_number} {json.dumps(str(path), ensure_ascii=False)}"

    def expand_directive(directive: re.Match[str]) -> str:
        header = _find_header(directive[1], directories, versions)
        if header is None:
            return directive[0]  # The compiler reports it, unless it is commented out or a built-in header.
        body = ""
        if header not in include_stack:
            body = _expand_text(_read_source(header), header, (*include_stack, header), versions)
        directive_line = text.count("\n", 0, directive.start()) + 1
        return f"{body}\n{format_line_directive(directive_line + 1)}"

    return f"{format_line_directive(1)}\n{_INCLUDE_DIRECTIVE.sub(expand_directive, text)}"


def _find_header(name: str, directories: Iterable[Path], versions: FileVersions) -> Path | None:
    for directory in directories:
        path = directory / name
        if versions.setdefault(path, _get_file_version(path)):
            return _resolve_path(path)
    return None


def _get_file_version(path: Path) -> tuple[int, ...] | None:
    """Return the inode, modification time and size of `path`, or None if it is not a regular file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns, status.st_size) if S_ISREG(status.st_mode) else None


def _read_source(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise BuildError(f"cannot read the OpenCL source {path}: {error}") from None


def format_define(value: object) -> str:
    """Return the replacement text of a `#define` for `value`, without line continuations."""
    # The most frequent types come first, because a check for an abstract class is slow.
    if type(value) is int and value >= 0:
        return str(value)
    if isinstance(value, (tuple, list)):
        return ", ".join(map(format_define, value))
    if isinstance(value, str):
        return value
    if isinstance(value, (int, Integral)):
        return str(int(value)) if int(value) >= 0 else f"({value})"
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return "NAN"
        if math.isinf(number):
            return "INFINITY" if number > 0 else "(-INFINITY)"
        return f"({number!r}f)"
    if isinstance(value, Iterable):
        return ", ".join(map(format_define, value))
    raise BuildError(f"a define must be a number, a string or a sequence of those, got {value!r}")
