"""The writer for each format. Only the one that is asked for is imported."""

from collections.abc import Callable, Iterable
from typing import BinaryIO, cast

from herma.export.destination import Sink
from herma.export.document import Document
from herma.export.options import Options

Writer = Callable[[Sink, Iterable[Document]], None]


def writer_for(options: Options, now: float) -> Writer:
    format, logical = options.format, options.logical
    if format == "html":
        from herma.export.html.page import write_html

        return lambda sink, documents: write_html(cast(BinaryIO, sink), documents)
    if options.only_prompts:
        from herma.export import prompts

        write = prompts.write_markdown if format == "md" else prompts.write_lines
        return _each(lambda sink, document: write(sink.write, document))
    if format == "jsonl":
        return jsonl_writer(logical)
    if format == "trace":
        return _each(_write_trace)
    from herma.export.markdown import write_markdown

    return _each(lambda sink, document: write_markdown(sink, document, format, logical, now))


def jsonl_writer(logical: bool) -> Writer:
    from herma.export.jsonl import write_session

    return _each(lambda sink, document: write_session(sink.write, document, logical=logical))


def _write_trace(sink: Sink, document: Document) -> None:
    from herma.export.trace import write_trace

    document.contents.messages = write_trace(cast(BinaryIO, sink), document)


def _each(write_one: Callable[[Sink, Document], None]) -> Writer:
    def write(sink: Sink, documents: Iterable[Document]) -> None:
        for document in documents:
            write_one(sink, document)

    return write
