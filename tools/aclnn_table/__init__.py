"""Compiles the table of aclnn APIs, acl/table/. docs/internals/aclnn-table.md has its language."""
