import subprocess
import sys


def test_documented_names_work_after_a_plain_import_that_loads_nothing_heavy():
    program = """
import sys, oop_kernels, oop_workflows
assert not {"numpy", "numba", "cv2", "pyarrow"} & sys.modules.keys()
oop_kernels.geometry.corners, oop_kernels.overlap.iou_matrix, oop_workflows.RunError, oop_workflows.Summary
assert all(callable(getattr(oop_workflows, name)) for name in oop_workflows.__all__)
assert all(getattr(oop_kernels, name) for name in oop_kernels.__all__)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
