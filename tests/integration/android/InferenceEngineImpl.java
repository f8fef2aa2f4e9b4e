// InferenceEngineImpl LIBRARIES MODEL PROMPT: calls llama.android's JNI functions as its Kotlin class does.
package com.arm.aichat.internal;

public class InferenceEngineImpl {
    private native void init(String libraries);
    private native int load(String model);
    private native int prepare();
    private native int processUserPrompt(String prompt, int tokens);
    private native String generateNextToken();
    private native void unload();
    private native void shutdown();

    public static void main(String[] arguments) {
        System.load(arguments[0] + "/libai-chat.so");
        InferenceEngineImpl engine = new InferenceEngineImpl();
        engine.init(arguments[0]);
        if (engine.load(arguments[1]) != 0 || engine.prepare() != 0 || engine.processUserPrompt(arguments[2], 8) != 0)
            System.exit(1);
        for (String piece; (piece = engine.generateNextToken()) != null;) System.out.print(piece + "|");
        engine.unload();
        engine.shutdown();
    }
}
