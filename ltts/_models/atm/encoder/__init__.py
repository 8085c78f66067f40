"""The ATM encoder: the Time Tokenizer, the Semantic Extractor and the Semantic Modeler."""
