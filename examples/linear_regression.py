"""Linear regression in four lines: fit, adapt, propagate, print. The five points are made up."""

from sklearn.linear_model import LinearRegression

from symprop.adapters import from_sklearn

X, y = [[1], [2], [3], [4], [5]], [2.1, 3.9, 6.2, 7.8, 10.1]
line = from_sklearn(LinearRegression().fit(X, y), X, y, features="x")
prediction = line.propagate({"x": 3})["y"]
print(line.summary(), prediction, prediction.budget(), sep="\n\n")
