"""Ranvars and zedfuncs. Each operation works on a whole column of them, with operands of one length."""
