"""The JSON Schema of request files, as a real validator judges it."""

from pathlib import Path

import jsonschema
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def validator(tutti):
    schema = tutti.json("fields", "--json-schema")
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def nested(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def test_it_accepts_the_examples(validator):
    for name in ["examples/training.yaml", "examples/sections.yaml"]:
        validator.validate(yaml.safe_load((ROOT / name).read_text()))
    for seed in (ROOT / "tests/fuzz/corpus/request_file").iterdir():
        for document in yaml.safe_load_all(seed.read_text()):
            validator.validate(document)


def test_it_accepts_each_field_and_synonym(validator, tutti):
    for field in tutti.json("fields"):
        for value in [field["example"], *field["synonyms"], *map(str.upper, field["synonyms"])]:
            validator.validate(nested(field["path"], value))
        validator.validate({"spec": nested(field["path"], field["example"])})


def test_it_accepts_empty_keys_and_any_letter_case_as_tutti_does(validator, tutti):
    for document in [
        {"apiVersion": "V1", "kind": "resourcerequest", "spec": {"policy": None}},
        {"metadata": {"labels": None}, "spec": {"run": {"env": None}, "resreq": None}},
        nested("hardware.memory", {"capacity": None, "numa": {"policy": None}}),
    ]:
        validator.validate(document)
        assert tutti("validate", tutti.write("r.json", document)).returncode == 0, document


def test_it_refuses_what_tutti_refuses(validator, tutti):
    for document in [
        nested("security.isolation.levle", "shared"),
        nested("security.isolation.level", "private"),
        nested("security.isolation.level", None),
        nested("security.isolation", {}),
        nested("security.isolation", None),
        nested("security.compliance.certification", [{"hipaa": "maybe"}]),
        nested("security.compliance.data_residency.region", []),
        nested("spec.security.hardware_trust.trusted_execution.type", ["sgx", "vault"]),
        nested("policy.placement.constraint", [{"attribute": "zone", "operator": "near"}]),
        nested("hardware.memory", "1TB"),
        {"spec": {}, **nested("security.isolation.level", "shared")},
    ]:
        assert not validator.is_valid(document), document
        assert tutti("validate", tutti.write("r.json", document)).returncode == 2, document
