"""A tape as text. Two tapes with the same text run the same machine code."""

from __future__ import annotations

from envdiff.tape.nodes import Block, Buffer, Form, Node, Primitive, Tape


def tape_text(tape: Tape) -> str:
    buffers = {buffer: f"{buffer.name}@{number}" for number, buffer in enumerate(tape.buffers())}
    lines = [f"{name}: {_describe(buffer)}" for buffer, name in buffers.items()]
    names: dict[Node, str] = {}

    def add(block: Block) -> None:
        indent = "  " * block.depth
        for node in block.nodes:
            if node.op is Form.CONSTANT:
                names[node] = repr(node.detail.item())
                continue
            names[node] = f"%{len(names)}"
            words = [node.op.name if isinstance(node.op, Primitive) else node.op.value]
            if node.op is Form.LOOP:
                words.append("in order" if node.detail.ordered else "in any order")
            elif node.detail is not None:
                words.append(buffers.get(node.detail, node.detail))
            lines.append(f"{indent}{names[node]} = {' '.join(words + [names[each] for each in node.operands])}")
            if node.op is Form.LOOP:
                add(node.detail.body)

    add(tape.root)
    return "\n".join(lines)


def _describe(buffer: Buffer) -> str:
    text = f"{buffer.role.value} of {buffer.array.dtype.str} as {buffer.kind.name.lower()}"
    if buffer.field_of:
        records, offset = buffer.field_of
        text += f", at byte {offset} of {records.array.itemsize} in {records.name}"
    return text
