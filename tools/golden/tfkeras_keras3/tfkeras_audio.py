"""tf.keras cases for audio front ends."""

import tensorflow as tf

from making import Case, chain, main
from samples import floats
from this_keras import L


def mfccs(x):
    power = tf.abs(tf.signal.stft(x, 30, 11, window_fn=tf.signal.hamming_window)) ** 2
    mel = tf.tensordot(power, tf.signal.linear_to_mel_weight_matrix(6, 17, 16000, 80.0, 7600.0), 1)
    return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-6))[..., :4]


def denoised(x):
    spectrum = L.Lambda(lambda t: tf.signal.stft(t, 16, 8))(x)
    gain = chain(spectrum, L.Lambda(lambda z: tf.abs(z)), L.Dense(9, activation="sigmoid"))
    return L.Lambda(lambda t: tf.signal.inverse_stft(t[0] * tf.cast(t[1], tf.complex64), 16, 8))([spectrum, gain])


CASES = [
    Case("mfccs", "MFCCs as op layers", floats(96), mfccs, gain=None),
    Case("spectral-mask", "A complex spectrum goes from one Lambda to the next", floats(48), denoised),
]

if __name__ == "__main__":
    main(CASES)
