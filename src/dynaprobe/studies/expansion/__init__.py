"""The concept–residual expansion study: does a head on [state; concepts; residual] rely less on shortcuts?"""
