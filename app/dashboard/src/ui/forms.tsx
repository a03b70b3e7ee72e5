import type { ComponentChildren } from "preact";

export type FormValues = Record<string, string | undefined>;

/** Return a submit handler that passes on the non-empty values, and the `FormData` for repeated fields. */
export function createSubmitHandler(handleValues: (values: FormValues, form: FormData) => void) {
  return (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement, event.submitter);
    handleValues(Object.fromEntries([...form].filter(([, value]) => value !== "")) as FormValues, form);
  };
}

/** Parse `text` and convert it to the API's unit. `unitsPerApiUnit` is 1000 for millimetres and grams. */
export const parseNumber = (text: string | undefined, unitsPerApiUnit = 1) =>
  text === undefined ? undefined : Number(text) / unitsPerApiUnit;

export const Field = ({ label, children }: { label: string; children: ComponentChildren }) => (
  <label class="field">
    <span>{label}</span>
    {children}
  </label>
);

interface NumberFieldProps {
  label: string;
  name: string;
  initialValue?: number;
  placeholder?: string;
  min?: number;
  max?: number;
  step?: 1;
  required?: boolean;
}

export const NumberField = ({ label, initialValue, step, ...inputProps }: NumberFieldProps) => (
  <Field label={label}>
    <input type="number" step={step ?? "any"} defaultValue={initialValue?.toString()} {...inputProps} />
  </Field>
);

interface SelectProps {
  label: string;
  name?: string;
  /** Values, or pairs of a value and its label. */
  options: readonly (string | readonly [string, string])[];
  /** The controlled value if `onChange` is given, and otherwise the initial value. */
  value?: string;
  onChange?(value: string): void;
}

export const Select = ({ label, name, options, value, onChange }: SelectProps) => (
  <Field label={label}>
    <select
      name={name}
      aria-label={label}
      {...(onChange && { value: value ?? "" })}
      onChange={(event) => onChange?.(event.currentTarget.value)}
    >
      {options.map((option) => {
        const [optionValue, text] = typeof option === "string" ? [option, option] : option;
        return (
          <option
            key={optionValue}
            value={optionValue}
            {...(!onChange && optionValue === value && { defaultSelected: true })}
          >
            {text}
          </option>
        );
      })}
    </select>
  </Field>
);
