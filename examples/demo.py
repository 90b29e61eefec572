"""Classify real data that ships with scikit-learn, with stnn and with scikit-learn, and compare."""

import time

import numpy as np
from sklearn import neighbors
from sklearn.datasets import load_digits, load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

import stnn


def load_digit_images():
    rows, labels = load_digits(return_X_y=True)
    return rows[::2], labels[::2], rows[1::2], labels[1::2]


def load_photograph_patches():
    """Label 12 x 12 color patches by their photograph. Train on the left part of each, and test on the right."""
    photographs = load_sample_images().images

    def extract_patches(columns, count):
        patches = [
            extract_patches_2d(image[:, columns], (12, 12), max_patches=count, random_state=0) for image in photographs
        ]
        return np.concatenate(patches).reshape(2 * count, -1).astype(np.float32), np.repeat([0, 1], count)

    return *extract_patches(np.s_[:400], 40_000), *extract_patches(np.s_[400:], 2_500)


def classify(library, X, y, Q, expected):
    """Return the accuracy, and the lower of two times for fit plus predict: the first may compile."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        predicted = library.KNeighborsClassifier(5, n_jobs=-1).fit(X, y).predict(Q)
        seconds.append(time.perf_counter() - start)
    return (predicted == expected).mean(), min(seconds)


def main():
    print("The first run compiles stnn's kernels, which takes some seconds.")
    for name, load in {"digits": load_digit_images, "photograph patches": load_photograph_patches}.items():
        X, _, Q, _ = data = load()
        print(f"\n{name}: {len(X):,} rows of {X.shape[1]} features, {len(Q):,} queries")
        stnn_result, sklearn_result = classify(stnn, *data), classify(neighbors, *data)
        speedup = sklearn_result[1] / stnn_result[1]
        print(f"  stnn          accuracy {stnn_result[0]:.1%}  {stnn_result[1]:7.3f} s  ({speedup:.1f} times as fast)")
        print(f"  scikit-learn  accuracy {sklearn_result[0]:.1%}  {sklearn_result[1]:7.3f} s")
        distances, indices = stnn.search(X, Q[0], k=3)
        print(f"  The first query is nearest to rows {indices[0]}, at distances {distances[0].round(1)}.")


if __name__ == "__main__":
    main()
