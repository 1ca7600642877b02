"""Compiles the table of aclnn APIs, acl/table/. docs/aclnn-table.md has its language."""
