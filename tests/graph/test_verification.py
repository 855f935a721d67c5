"""The check that a planned program reads no uninitialized memory."""

import pytest

import clselect as cs
from clselect.graph.program import BufferView, Program, Step
from clselect.graph.verification import verify_program

SOURCE, HALF = BufferView.make_dense(0, "float32", (2,)), BufferView.make_dense(1, "float32", (2,))
JOINED = BufferView.make_dense(1, "float32", (4,))


@pytest.mark.parametrize(
    ("copies", "message"),
    [
        ([(HALF, BufferView.make_dense(2, "float32", (2,)))], "step 'copy' reads 2 elements of buffer 1, but only 0"),
        ([(SOURCE, HALF)], "output 0 reads 4 elements of buffer 1, but only 2"),
    ],
)
def test_verify_program_rejects_read_of_unwritten_elements(copies, message):
    steps = [Step("copy", {"x": source.make_tensor(), "y": target.make_tensor()}) for source, target in copies]
    with pytest.raises(cs.Error, match=message):
        verify_program(Program(steps, inputs={"x": SOURCE.make_tensor()}, outputs=[JOINED.make_tensor()]))
