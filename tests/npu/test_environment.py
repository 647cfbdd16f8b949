import dataclasses
from pathlib import Path

import pytest

import tekit
from tekit import npu
from tests.npu.pooling import pooling

SAMPLE = Path(__file__).with_name("version1.toml")


def settings(env):
    return [getattr(env, field.name) for field in dataclasses.fields(env)]


def test_defaults():
    env = npu.Environment()
    assert (env.vector_size, env.dtype_n, env.dtype_w, env.dma_bytes_per_cycle) == (16, "int8", "int16", 16)
    assert [env.scratchpads[f"buffer{n}"] for n in range(4)] == [1 << 20, 32768, 32768, 32768]


def test_a_version_1_file_loads_whole_and_runs():
    env = npu.Environment.load(SAMPLE)
    pads = {"buffer0": 262144, "buffer1": 32768, "buffer2": 32768, "buffer3": 32768, "acc": 32768, "buffer4": 4096}
    assert settings(env) == [8, 4, "int16", "int32", 32, 20, 3, 12, 6, pads]
    assert tekit.verify(*pooling(env, (4, 6, 24), 2, "mean")[:2], env)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "npu.toml"
    path.write_bytes(SAMPLE.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert settings(npu.Environment.load(path)) == settings(npu.Environment.load(SAMPLE))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("vector_sise = 8", "vector_sise.*\n.*\nDid you mean vector_size"),
        ("vector_size = 0", "vector_size must be a whole number"),
        ('vector_size = "16"', "vector_size must be a whole number"),
        ("vector_size: 16", "not TOML.*line 1"),
        ('dtype_n = "int32"', "dtype_n is 'int32' and dtype_w is 'int16'"),
        ("version = 2", "version is 2"),
        ("scratchpads = 3", "a size for each name"),
        ('[scratchpads]\nbuffer0 = "32 KB"', "buffer0 cannot have the size '32 KB'"),
        ("[scratchpads]\nvector_size = 8", "Move it above"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, text, words):
    path = tmp_path / "npu.toml"
    path.write_text(text)
    with pytest.raises(tekit.TargetError, match=f"(?s)npu.toml.*{words}"):
        npu.Environment.load(path)


def test_unreadable_files_get_their_cause(tmp_path):
    (tmp_path / "wide.toml").write_text("vector_size = 8", "utf-16")
    for name, words in ("wide.toml", "UTF-8"), ("absent.toml", "No such file|not found|cannot find"):
        with pytest.raises(tekit.TargetError, match=words):
            npu.Environment.load(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("VFoo", {}, "no instruction called 'VFoo'"),
        ("VAddV", {"mode": "x"}, "no mode 'x'"),
        ("VAddV", {"imm_value": 3}, "takes no imm_value"),
        ("VAddI", {"imm_value": 2.5}, "cannot hold 2.5"),
        ("GEMM", {"shape": (8, 9, 8)}, "at most 8"),
    ],
)
def test_a_bad_instruction_gets_its_cause(name, options, words):
    with pytest.raises(tekit.TargetError, match=words):
        npu.Environment().intrin(name, **options)
