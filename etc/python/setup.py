# Not pyproject.toml, which the last setuptools for Python 2.7 cannot read.
from setuptools import setup

setup(
    name="gpulock",
    version="0.2.0",
    description="Take NVIDIA boards from gpulock: the module gpu_lock",
    license="MIT",
    py_modules=["gpu_lock"],
    python_requires=">=2.7",
)
