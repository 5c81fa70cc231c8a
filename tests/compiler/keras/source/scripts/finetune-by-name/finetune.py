import numpy as np
from tensorflow import keras
from tensorflow.keras import layers as L

np.random.seed(0)
x_train = np.load('x.npy')
y_train = keras.utils.to_categorical(np.load('y.npy'))
num_classes = y_train.shape[1]

source = keras.Sequential()
source.add(L.Conv2D(2, (3, 3), input_shape=x_train.shape[1:]))
source.add(L.BatchNormalization())
source.add(L.Activation('relu'))
source.add(L.Flatten())
source.add(L.Dense(4, activation='relu', name='features'))
source.add(L.Dense(10, activation='softmax'))

head = L.Dense(num_classes, activation='softmax')(source.get_layer('features').output)
model = keras.Model(source.input, head)
for layer in model.layers[:-1]:
    if not isinstance(layer, L.BatchNormalization):
        layer.trainable = False
for i, layer in enumerate(model.layers):
    print(i, layer.name, layer.trainable, layer.output_shape)

model.compile('adam', 'categorical_crossentropy')
model.fit(x_train, y_train, epochs=1)
score = model.evaluate(x_train, y_train, verbose=0)
print('Test loss:', score)
