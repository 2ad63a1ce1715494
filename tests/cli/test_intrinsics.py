"""`tirc tensorize`, `tirc intrinsics`, and the options that give other commands intrinsics."""

import subprocess
import sys
from pathlib import Path

PROGRAM, NPU = "tensorize/matmul_int8.tir", "--intrin tensorize/npu.tir"


def test_a_schedule_a_pass_and_the_command_agree(tirc):
    text = tirc(f"tensorize {PROGRAM} {NPU}").stdout
    tirc(f"tensorize {PROGRAM} {NPU} --emit-schedule -o npu.sched")
    assert "npu_gemm" in text
    assert tirc(f"lower {PROGRAM} {NPU} -s npu.sched --stop-after schedule").stdout == text
    assert tirc(f"opt {PROGRAM} {NPU} -p 'tensorize{{use=npu_gemm,block=C}}'").stdout == text
    tirc(f"check {PROGRAM} {NPU} -s npu.sched")


def test_the_simulator_and_the_description_give_the_plain_result(tirc):
    tirc(f"run {PROGRAM} --interpret --save want.npz")
    text = tirc(f"tensorize {PROGRAM} {NPU}").stdout
    tirc("run - --lib tensorize/npu.py --check-calls --expect want.npz", text)
    tirc(f"run - {NPU} --simulate --expect want.npz", text)
    tirc("run - --expect want.npz", tirc(f"tensorize {PROGRAM} {NPU} --simulate").stdout)


def test_wrong_requests(tirc):
    assert "needs an intrinsic" in tirc(f"tensorize {PROGRAM}", status=2).stderr
    assert "did you mean dot_16x4_vnni?" in tirc(f"tensorize {PROGRAM} --use dot_16x4_vni", status=1).stderr
    assert "defines no intrinsic" in tirc(f"lower {PROGRAM} --intrin {PROGRAM}", status=1).stderr
    assert "--lib needs --test" in tirc("intrinsics --lib tensorize/npu.py", status=2).stderr


def test_listing_and_printing(tirc):
    names = [line.split()[0] for line in tirc(f"intrinsics {NPU}").stdout.splitlines()]
    assert {"npu_gemm", "wmma_sync_16x16x16_s8s8s32_trans", "dot_4x4_u8u8u32_udot"} <= set(names)
    printed = tirc("intrinsics wmma_sync_16x16x16_f16f16f32_trans").stdout
    assert tirc("intrinsics --test - --trials 2", printed).stdout.endswith("_trans: passed 2 trials\n")


def test_a_wrong_kernel_fails_its_test(tirc):
    Path("wrong.py").write_text(Path("tensorize/npu.py").read_text().replace("+=", "="))
    done = tirc("intrinsics --test tensorize/npu.tir --lib wrong.py", status=1)
    assert done.stdout == "npu_gemm: failed\n" and "differs from its description" in done.stderr


def test_other_programs_load_no_intrinsics():
    code = "import sys; from tirc.cli.app import invoke; invoke(['lower', 'matmul.tir']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "tirc.passes.flatten" in loaded and "tirc.schedule.intrinsics" not in loaded
