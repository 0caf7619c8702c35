"""The names by which a file is known as a fit. docs/files.md describes the format."""

FORMAT_VERSION = 1
VERSION_ATTR = "hsfd_format_version"
DESCRIPTION = "hsfd_description"
CONVENTIONS = "CF-1.11"
