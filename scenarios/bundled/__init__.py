"""The bundled scenarios (NAME.toml), and one module for each kind of experiment."""
