"""The audit: which model should forecast a data set, and what are its risks?"""
