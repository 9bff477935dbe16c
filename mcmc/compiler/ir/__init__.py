"""The intermediate representation: graphs of typed array operations, independent of any code generator."""
