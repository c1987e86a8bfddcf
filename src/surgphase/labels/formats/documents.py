"""JSON and XML from outside, read within limits."""

import io
import json
from pathlib import Path
from typing import Annotated, Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree
from pydantic import Field, TypeAdapter, ValidationError

from surgphase.core.tables import read_bytes, read_text
from surgphase.labels.draft import AnnotationError

MAX_DEPTH = 64

Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def read_xml(path: Path) -> Element:
    depth = 0
    try:
        events = ElementTree.iterparse(io.BytesIO(read_bytes(path).lstrip()), ("start", "end"))
        for event, _ in events:
            depth += 1 if event == "start" else -1
            if depth > MAX_DEPTH:
                raise AnnotationError(
                    f"its XML is nested more than {MAX_DEPTH} deep. Save it again from its tool."
                )
    except DefusedXmlException:
        raise AnnotationError("it defines XML entities. Save it again from its tool.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise AnnotationError(
            f"it is not valid XML ({error}). Save it again from its tool."
        ) from None
    root: Element = events.root
    return root


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except RecursionError:
        raise AnnotationError("its JSON is nested too deeply. Export it again.") from None
    except ValueError as error:
        raise AnnotationError(f"it is not valid JSON ({error}). Export it again.") from None


def checked[T](shape: TypeAdapter[T], value: object, place: str) -> T:
    """`value` in the given shape, or an error that says where it departs from it."""
    try:
        return shape.validate_python(value)
    except ValidationError as error:
        faults = (": ".join([place, *map(str, e["loc"]), e["msg"]]) for e in error.errors())
        raise AnnotationError(
            *(f"{fault}. Mend it, or export again." for fault in faults)
        ) from None
