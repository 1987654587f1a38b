# SPDX-License-Identifier: GPL-2.0
"""The compiler wrapper: it must give the object that the compiler alone gives."""

import os
import subprocess
import sys

import pytest
from harness import pch

INCLUDE = "#include <linux/fs.h>\n"
BODY = "int f(void) { return size(); }\n"


@pytest.fixture
def compile_both(tmp_path):
    """Returns the wrapper's result and whether it used the headers, after checking the code."""
    (tmp_path / "linux").mkdir()
    (tmp_path / pch.DIRECTORY).mkdir()
    for name in pch.HEADERS:
        (tmp_path / f"linux/{name}.h").parent.mkdir(exist_ok=True)
        (tmp_path / f"linux/{name}.h").touch()
    (tmp_path / "linux/mm.h").write_text("static inline int page(void) { return 7; }\n")
    (tmp_path / "linux/fs.h").write_text(
        "#ifndef FS\n#define FS\n#ifndef SIZE\n#define SIZE 1\n#endif\n"
        "static inline int size(void) { return SIZE; }\n#endif\n"
    )

    def run(wrapper, plain_files=""):
        command = ["clang", "-O2", "-I.", "-D__KERNEL__", "-Wp,-MMD,f.d", "-c", "-o", "f.o", "f.c"]
        environment = os.environ | {"PLAIN_FILES": plain_files}
        (tmp_path / "f.o").write_bytes(b"")
        result = subprocess.run(
            [*wrapper, *command], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        output = tmp_path / "f.o"
        return result.returncode, result.stderr, output.exists() and output.read_bytes()

    def both(source, plain_files=""):
        wrapper = [sys.executable, "-IS", pch.__file__]
        (tmp_path / "f.c").write_text(INCLUDE + BODY)
        for _ in range(pch.USES_THAT_PAY):
            run(wrapper)
        (tmp_path / "f.c").write_text(source)
        plain = run([])
        assert run(wrapper, plain_files) == plain
        return plain[0], "mm.h" in (tmp_path / "f.d").read_text()

    return both


def test_an_ordinary_file_uses_the_headers_and_depends_on_them(compile_both):
    assert compile_both("#define pr_fmt(x) x\n" + INCLUDE + BODY) == (0, True)


@pytest.mark.parametrize("start", ["", "// comment\n", "#include <linux/slab.h>\n"])
def test_a_file_that_configures_a_header_does_not(compile_both, start):
    assert compile_both(start + "#define SIZE 2\n" + INCLUDE + BODY) == (0, False)


def test_a_name_that_clashes_with_a_header_is_no_error(compile_both):
    assert compile_both(INCLUDE + "int page;\n" + BODY) == (0, False)


def test_a_missing_include_in_our_own_file_is_an_error(compile_both):
    status, _ = compile_both(INCLUDE + "int f(void) { return page(); }\n", plain_files="a.c f.c")
    assert status
