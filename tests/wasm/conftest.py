import pytest

from tensorferry import TensorferryError
from tensorferry.formats.wasm.compiler import find_compiler

from support import need_program


@pytest.fixture(autouse=True, scope="module")
def tools():
    need_program("node")
    try:
        find_compiler()
    except TensorferryError as error:
        pytest.skip(error.message)
