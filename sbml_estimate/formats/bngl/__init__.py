"""BioNetGen: BNGL models, network generation and `.net` files."""
