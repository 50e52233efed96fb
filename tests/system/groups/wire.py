"""Reads and writes the messages of AWS's query APIs, and checks each one against botocore's service model."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any
from xml.sax.saxutils import escape

from botocore import (  # type: ignore[import-not-found]
    auth,
    awsrequest,
    parsers,
    serialize,
    session,
    validate,
)
from botocore.credentials import Credentials  # type: ignore[import-not-found]

Document = dict[str, Any]

# botocore's name for each service, keyed by the name in a signature.
MODELS = {"autoscaling": "autoscaling", "ec2": "ec2", "elasticloadbalancing": "elbv2", "sts": "sts"}


class AwsError(Exception):
    """An error that the API is documented to return."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        self.code, self.message, self.status = code, message, status

    def xml(self, service: str) -> str:
        error = f"<Error><Code>{self.code}</Code><Message>{escape(self.message)}</Message></Error>"
        return (
            f"<Response><Errors>{error}</Errors></Response>"
            if service == "ec2"
            else f"<ErrorResponse>{error}</ErrorResponse>"
        )


@cache
def operation(service: str, action: str) -> Any:
    return session.get_session().get_service_model(MODELS[service]).operation_model(action)


def signature(url: str, headers: Mapping[str, str], body: bytes, secret: str) -> str:
    """The signature that botocore computes for this request."""
    fields = dict(part.strip().split("=") for part in headers["Authorization"].split(" ", 1)[1].split(","))
    key, _, region, service, _ = fields["Credential"].split("/")
    signed = {name: headers[name] for name in fields["SignedHeaders"].split(";") if name != "x-amz-content-sha256"}
    request = awsrequest.AWSRequest("POST", url, signed, body)
    request.context["timestamp"] = headers["X-Amz-Date"]
    signer = auth.SigV4Auth(Credentials(key, secret), service, region)
    request.headers["x-amz-content-sha256"] = signer.payload(request)
    return str(signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request))


def read(service: str, form: dict[str, str]) -> Document:
    """Returns the parameters of a request. Fails unless botocore would send the same form for them."""
    model = operation(service, form["Action"])
    parameters = from_form(model.input_shape, "", form, service == "ec2") or {}
    body = serialize.create_serializer(model.service_model.protocol).serialize_to_request(parameters, model)["body"]
    assert {name: str(value) for name, value in body.items()} == form, f"botocore would send {body}, not {form}"
    return parameters


def from_form(shape: Any, prefix: str, form: dict[str, str], is_ec2: bool) -> Any:
    if shape.type_name == "structure":
        found = {}
        for name, member in shape.members.items():
            sent = member.serialization.get("name", name)
            sent = member.serialization.get("queryName", sent[0].upper() + sent[1:])
            value = from_form(member, f"{prefix}.{sent}".lstrip("."), form, is_ec2)
            if value is not None:
                found[name] = value
        return found or None
    if shape.type_name == "list":
        items: list[Any] = []
        stem = prefix if is_ec2 else f"{prefix}.member"
        while (item := from_form(shape.member, f"{stem}.{len(items) + 1}", form, is_ec2)) is not None:
            items.append(item)
        return items or None
    return int(form[prefix]) if shape.type_name == "integer" and prefix in form else form.get(prefix)


def write(service: str, action: str, result: Document) -> str:
    """Returns the XML of a response. Fails unless the result is valid, and botocore reads the same back."""
    model = operation(service, action)
    shape, content = model.output_shape, ""
    if shape:
        validate.validate_parameters(result, shape)
        content = to_xml(shape, result)
    wrapper = shape and shape.serialization.get("resultWrapper")
    content = f"<{wrapper}>{content}</{wrapper}>" if wrapper else content
    xml = f'<{action}Response xmlns="{model.metadata["xmlNamespace"]}">\n{content}</{action}Response>'
    response = {"status_code": 200, "headers": {}, "body": xml.encode()}
    parsed = parsers.create_parser(model.service_model.protocol).parse(response, shape)
    del parsed["ResponseMetadata"]
    assert parsed == result, f"botocore reads {parsed}, not {result}"
    return xml


def to_xml(shape: Any, value: Any) -> str:
    def element(member: Any, default_name: str, content: Any) -> str:
        name = member.serialization.get("name", default_name)
        return f"<{name}>{to_xml(member, content)}</{name}>\n"

    if shape.type_name == "structure":
        return "".join(element(shape.members[name], name, content) for name, content in value.items())
    if shape.type_name == "list":
        return "".join(element(shape.member, "member", item) for item in value)
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return str(value).lower() if isinstance(value, bool) else escape(str(value))
