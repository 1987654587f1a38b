# SPDX-License-Identifier: GPL-2.0
"""Decodes OTLP profiles with OpenTelemetry's own schema."""

from collections import Counter

from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
)


class Request:
    def __init__(self, body):
        self.message = ExportProfilesServiceRequest.FromString(body)
        size = self.message.ByteSize()
        self.message.DiscardUnknownFields()
        assert self.message.ByteSize() == size
        self.tables = self.message.dictionary
        self.strings = self.tables.string_table
        self.resources = [
            {it.key: it.value.string_value for it in part.resource.attributes}
            for part in self.message.resource_profiles
        ]
        self.profiles = [it.scope_profiles[0].profiles[0] for it in self.message.resource_profiles]

    def attributes(self, owner):
        found = (self.tables.attribute_table[index] for index in owner.attribute_indices)
        return {self.strings[it.key_strindex]: it.value.string_value for it in found}

    def kind(self, value_type):
        return f"{self.strings[value_type.type_strindex]}:{self.strings[value_type.unit_strindex]}"

    def locations(self, sample):
        indices = self.tables.stack_table[sample.stack_index].location_indices
        return [self.tables.location_table[index] for index in indices]

    def stacks(self, profile):
        """The values by stack, the outermost function first."""
        stacks = Counter()
        for sample in profile.samples:
            lines = [line for location in self.locations(sample) for line in location.lines]
            functions = [self.tables.function_table[line.function_index] for line in lines]
            [value] = sample.values
            stacks[";".join(self.strings[it.name_strindex] for it in reversed(functions))] += value
        return stacks
