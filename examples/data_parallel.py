"""An ordinary fit. Started with `torchrun --nproc-per-node=2`, its processes share each batch."""

from sktime.datasets import load_osuleaf

from ltts import TimeLTClassifier

if __name__ == "__main__":
    # With so few cases, the default kernel_weight would train no network.
    model = TimeLTClassifier(kernel_weight=0.75, random_state=0, verbose=True)
    model.fit(*load_osuleaf("train", return_type="numpy3D"))
    print(f"Accuracy {model.score(*load_osuleaf('test', return_type='numpy3D')):.3f}")
