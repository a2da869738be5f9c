"""Input size limits. Each is well above the largest published model or data set."""

MAX_TABLE_BYTES = 1_000_000_000
"""The size of a data file, or of a decompressed workbook."""

MAX_TABLE_ROWS = 2_000_000
"""The rows of one data table."""

MAX_TABLE_CELLS = 30_000_000
"""The rows of one data table times its columns."""

MAX_PETAB_INDEX_CHARACTERS = 200_000
"""The length of a PEtab problem's YAML file."""

MAX_COVARIANCE_PARAMETERS = 12_000
"""Parameters in a dense covariance matrix, which then takes 1.2 GB a copy."""

MAX_MODEL_BYTES = 100_000_000
"""The size of a model file."""

MAX_ARCHIVE_BYTES = 1_000_000_000
"""The extracted size of a COMBINE archive."""

MAX_ARCHIVE_FILES = 10_000
"""Files in a COMBINE archive."""

MAX_FORMULA_DEPTH = 200
"""The nesting depth of operations. An n-ary sum or product counts as one level."""

MAX_FORMULA_TERMS = 100_000
"""Numbers, names and operations in one formula, with its functions inlined; the characters of one given as text."""

MAX_OPERANDS = 20_000
"""The terms of one sum, or the operands of any other operation, in MathML; the characters of a Level 1 formula."""

MAX_MODEL_TERMS = 2_000_000
"""Numbers, names and operations in all formulas of a model, with its functions inlined."""

MAX_XML_DEPTH = 1_000
"""The nesting depth of XML elements."""

MAX_SUBMODELS = 1_000
"""Instances of submodels, at all levels, in a hierarchical (comp) model."""

MAX_MERGE_SECONDS = 300
"""The timeout for libSBML to flatten a hierarchical model."""

MAX_SPECIES = 20_000
"""Species in a model, whether listed or generated from rules."""

MAX_REACTIONS = 100_000
"""Reactions in a model, whether listed or generated from rules."""

MAX_PENDING_EVENTS = 1_000
"""Event executions that are triggered and not yet executed at one time, beyond one for each event."""

MAX_PROTOCOL_ACTIONS = 200_000
"""Actions in all experiments, counting each repetition."""

MAX_FORMULA_TIME_ROWS = 200
"""Rows of one experiment's protocol whose time or duration is a formula. Each becomes an event of the model."""

MAX_INPUT_KNOTS = 500_000
"""Values of all measured inputs in all experiments."""

MAX_NETWORK_ROUNDS = 200
"""Iterations of BioNetGen's network generation for a PySB or BNGL model."""

MAX_NETWORK_SECONDS = 600
"""The timeout for network generation."""

MAX_ANTIMONY_SECONDS = 60
"""The timeout for libAntimony to convert one file to SBML."""

MAX_COPASI_SECONDS = 300
"""The timeout for COPASI to read or save one file."""

MAX_SAMPLE_VALUES = 200_000_000
"""Chains x draws x parameters in a posterior sample, which then takes 1.6 GB a copy."""

MAX_POWER_LAW_VARIABLES = 2_000
"""Variables in an S-system, whose orders are dense matrices."""

MAX_ZERO_PATTERNS = 20_000
"""Structures that an exhaustive search may fit to one equation."""

MAX_PREDICTION_VALUES = 150_000_000
"""Rows x parameters in the sensitivities for bands or experimental design, which take about 6 GB in all."""

MAX_COUNT_LIMIT = 1_000_000
"""The limit of a censored count, whose likelihood is a sum over about that many probabilities."""
