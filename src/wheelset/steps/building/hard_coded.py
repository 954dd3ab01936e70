"""What a project's source says about the instruction set flags that it hard-codes."""

import re
from functools import cache

from wheelset.shipped.builder import flags
from wheelset.workspace.source import Source, is_build_file

_CODE = (*flags.SOURCES, ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".pyx", ".pxd", ".py", ".rs")
_NEVER_SHIPPED = re.compile(r"(^|/)(tests?|docs?|examples?|bench\w*|cmake|scripts|\.\w+)/")


@cache
def tests_cpu(source: Source) -> bool:
    """Whether the project may dispatch: code that it ships asks the CPU for its features."""
    for path in source.paths:
        is_code = path.lower().endswith(_CODE) and not is_build_file(path)
        if is_code and not _NEVER_SHIPPED.search(path) and (source.root / path).is_file():
            text = (source.root / path).read_bytes()
            if any(test in text for test in flags.CPU_TESTS):
                return True
    return False
