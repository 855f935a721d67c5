"""Select a kernel for a layer, explain the selection, and benchmark the candidates to verify it."""

import clselect as cs

layer = cs.Conv(input=(1, 28, 28, 96), layout="NHWC", weights=(96, 1, 3, 3), groups=96, padding="same")
print("selected kernel:", cs.select(layer).kernel, end="\n\n")

explanation = cs.explain(layer)
print(explanation, end="\n\n")
for candidate in explanation.candidates:  # The same information, as objects.
    if candidate.status == "rejected":
        print(f"{candidate.kernel} was rejected at the {candidate.stage} stage")

print()
print(cs.bench(layer))
