from __future__ import print_function, division
from tensorflow.keras.layers import Input, Dense, Reshape, Flatten, BatchNormalization, LeakyReLU
from tensorflow.keras.models import Sequential, Model
from tensorflow.keras.optimizers import Adam
import matplotlib.pyplot as plt
import numpy as np

class GAN():
    def __init__(self):
        self.img_shape = (3, 3, 1)
        self.latent_dim = 4
        self.discriminator = self.build_discriminator()
        self.discriminator.compile(loss='binary_crossentropy', optimizer=Adam(0.0002, 0.5))
        self.generator = self.build_generator()
        z = Input(shape=(self.latent_dim,))
        self.discriminator.trainable = False
        self.combined = Model(z, self.discriminator(self.generator(z)))
        self.combined.compile(loss='binary_crossentropy', optimizer=Adam(0.0002, 0.5))

    def build_generator(self):
        model = Sequential()
        model.add(Dense(5, input_dim=self.latent_dim))
        model.add(LeakyReLU(alpha=0.2))
        model.add(BatchNormalization(momentum=0.8))
        model.add(Dense(np.prod(self.img_shape), activation='tanh'))
        model.add(Reshape(self.img_shape))
        model.summary()
        noise = Input(shape=(self.latent_dim,))
        return Model(noise, model(noise))

    def build_discriminator(self):
        return Sequential([Flatten(input_shape=self.img_shape), Dense(1, activation='sigmoid')])

    def train(self, epochs):
        for epoch in range(epochs):
            noise = np.random.normal(0, 1, (4, self.latent_dim))
            loss = self.combined.train_on_batch(noise, np.ones((4, 1)))
            print("%d [G loss: %f]" % (epoch, loss))
        plt.close()

if __name__ == '__main__':
    gan = GAN()
    gan.train(epochs=1)
